//! Secrets as folders of files, with the names and keys that they have on Kubernetes.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use anyhow::Context;
use ballast_control::access::scram::Verifier;
use ballast_control::catalog::Node;
use ballast_control::{ClusterId, envelope};
use ballast_crds::Security;
use ballast_plan::{Declared, Slot};
use time::OffsetDateTime;

use super::addresses::HOST;
use super::folder::create_durably;
use crate::credentials::{self, Files, Locksmith, Needs, Remarks, Secrets};

/// How soon an edited file or a renewal that is due is noticed.
pub(super) const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Unlike on Kubernetes, there is none unless the manifest asks for it.
pub(super) fn security(declared: &Declared) -> Security {
    declared.cluster.spec.security.as_deref().cloned().unwrap_or_else(Security::off)
}

pub(super) struct Vault {
    dir: PathBuf,
    pub(super) locksmith: Locksmith,
    pub(super) verifiers: BTreeMap<String, Verifier>,
    pub(super) remarks: Remarks,
    checked: Option<(Instant, Needs, Option<ClusterId>)>,
}

impl Vault {
    pub(super) fn new(dir: PathBuf) -> Self {
        let (locksmith, verifiers, remarks) = Default::default();
        Self { dir, locksmith, verifiers, remarks, checked: None }
    }

    pub(super) fn folder(&self, secret: &str) -> PathBuf {
        self.dir.join(secret)
    }

    /// Writes what is due. It does nothing if it has just done so for the same wishes.
    pub(super) fn renew(&mut self, declared: &Declared, id: Option<ClusterId>) -> anyhow::Result<()> {
        let needs = needs(declared);
        if self
            .checked
            .as_ref()
            .is_some_and(|(at, old, of)| at.elapsed() < CHECK_INTERVAL && (old, *of) == (&needs, id))
        {
            return Ok(());
        }
        let stored =
            self.settle(&needs).with_context(|| format!("cannot keep the Secrets in {}", self.dir.display()))?;
        self.locksmith.load_keys(&needs.cluster, &stored);
        self.verifiers = self.locksmith.verifiers(&needs, id, &stored);
        self.checked = Some((Instant::now(), needs, id));
        Ok(())
    }

    /// The password goes with its user, so that a later user of that name gets another.
    pub(super) fn forget(&self, cluster: &str, user: &str) -> io::Result<()> {
        let folder = self.folder(&credentials::user_secret(cluster, user));
        if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
    }

    fn settle(&mut self, needs: &Needs) -> io::Result<Secrets> {
        let own = [credentials::operator_secret, credentials::nodes_secret].map(|name| name(&needs.cluster));
        let users = needs.users.iter().map(|user| credentials::user_secret(&needs.cluster, user));
        let mut stored = Secrets::new();
        for name in own.into_iter().chain(users).chain(needs.named().cloned()).filter(|it| self.folder(it).exists()) {
            stored.insert(name.clone(), read(&self.folder(&name))?);
        }
        let due = credentials::due(needs, &stored, OffsetDateTime::now_utc());
        for (name, files) in due.secrets {
            write(&self.folder(&name), &stored.remove(&name).unwrap_or_default(), &files)?;
            stored.insert(name, files);
        }
        self.remarks = due.remarks;
        Ok(stored)
    }
}

fn needs(declared: &Declared) -> Needs {
    let staying = declared.nodes.iter().filter(|node| Slot::of(node).is_declared(&declared.cluster.spec));
    Needs {
        cluster: declared.cluster_name().to_owned(),
        peer_name: declared.cluster_name().to_owned(),
        security: security(declared),
        users: Needs::users_of(declared),
        hosts: vec![HOST.to_string(), "localhost".to_owned()],
        inside: staying.map(Node::endpoint).collect(),
        outside: Vec::new(),
    }
}

fn read(folder: &Path) -> io::Result<Files> {
    let file = |entry: io::Result<fs::DirEntry>| {
        let entry = entry?;
        let content = String::from_utf8_lossy(&fs::read(entry.path())?).into_owned();
        Ok((entry.file_name().to_string_lossy().into_owned(), content))
    };
    fs::read_dir(folder)?.map(file).collect()
}

fn write(folder: &Path, old: &Files, new: &Files) -> io::Result<()> {
    create_durably(folder)?;
    old.keys().filter(|name| !new.contains_key(*name)).try_for_each(|name| fs::remove_file(folder.join(name)))?;
    let mut changed = new.iter().filter(|&(name, content)| old.get(name) != Some(content));
    changed.try_for_each(|(name, content)| envelope::replace_file(&folder.join(name), content.as_bytes()))
}
