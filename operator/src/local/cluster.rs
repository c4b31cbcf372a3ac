//! What runs on this machine, kept in line with what has been applied.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ballast_control::access::ADMIN;
use ballast_control::catalog::{Catalog, Edit, Node};
use ballast_control::clock::wall_clock;
use ballast_control::{ClusterId, NodeId};
use ballast_plan::coordinator::Observation;
use ballast_plan::{Declared, Numbering, Slot, Status, mirror_steps, node_slots};
use futures::future::join_all;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::addresses::{self, BasePorts};
use super::applied::Applied;
use super::folder::Folder;
use super::pages::FilePages;
use super::process::{Launch, Process};
use super::secrets::{Vault, security};
use crate::conductor::Conductor;
use crate::credentials::{agent_flags, nodes_secret, user_secret};

/// Each node is a process with caches of its own.
const MAX_NODES: u32 = 100;

pub(super) struct Cluster {
    folder: Folder,
    ports: BasePorts,
    /// Found at the start, since the answer changes once the file is replaced.
    program: PathBuf,
    pages: FilePages,
    vault: Vault,
    applied: Applied,
    /// None while there is no StorageCluster.
    operator: Option<(Conductor, Arc<Declared>)>,
    processes: Vec<Process>,
}

impl Cluster {
    /// Starts nothing yet.
    pub(super) fn open(folder: Folder, ports: BasePorts) -> anyhow::Result<Self> {
        Ok(Self {
            program: std::env::current_exe().context("cannot find this program, to start nodes with it")?,
            pages: FilePages::open(folder.catalog())?,
            vault: Vault::new(folder.secrets()),
            applied: Applied::load(&folder.manifests())?,
            operator: None,
            processes: Vec::new(),
            folder,
            ports,
        })
    }

    pub(super) fn applied(&self) -> &Applied {
        &self.applied
    }

    pub(super) fn declared_by(&self, applied: &Applied) -> anyhow::Result<Declared> {
        let mut declared = applied.declared().with_context(|| self.absence())?;
        let (root, mut catalog) = (self.pages.root()?, Catalog::default());
        let nodes = root.nodes.into_values().map(Edit::PutNode);
        nodes.chain(root.shards.into_values().map(Edit::PutShard)).for_each(|edit| catalog.apply(edit));
        declared.heed_pause(&catalog);
        Ok(Declared { nodes: self.nodes_of(&declared, &catalog)?, ..declared })
    }

    /// Stores `next` and runs it. An error changes nothing. Returns notes for the user.
    pub(super) fn adopt(&mut self, next: Applied) -> anyhow::Result<Vec<String>> {
        let declared = self.declared_by(&next)?;
        let lock = Arc::new(self.folder.nodes_lock()?);
        let name = declared.cluster_name().to_owned();
        let earlier = self.applied.declared().map(|earlier| earlier.users).unwrap_or_default();
        self.store(next)?;
        for user in earlier.iter().filter_map(|user| user.metadata.name.as_deref()) {
            if declared.users.iter().all(|kept| kept.metadata.name.as_deref() != Some(user)) {
                self.vault.forget(&name, user)?;
            }
        }
        self.vault.renew(&declared, self.catalog_id())?;
        let declared = Declared { verifiers: Some(self.vault.verifiers.clone()), ..declared };
        let flags = self.flags(&declared);
        // Nodes with and without TLS cannot talk to each other, so all start again together.
        if self.operator.as_ref().is_some_and(|(_, running)| self.flags(running) != flags) {
            Handle::current().block_on(self.stop());
        }

        let running = self.operator.take().map(|(conductor, _)| conductor);
        let keyring = (!flags.is_empty()).then(|| self.vault.locksmith.keys());
        let conductor = running.unwrap_or_else(|| Conductor::start(name.clone(), self.pages.clone(), keyring));
        let mut notes = Vec::new();
        for node in &declared.nodes {
            let memory = declared.cluster.spec.resources_of(&node.pool).and_then(|resources| resources.memory_limit());
            if let Some(process) = self.process(node.id) {
                let note = || format!("node {} gets its new memory limit when it next starts", node.id.0);
                notes.extend(process.set_memory(memory).then(note));
            } else {
                let (program, dir) = (self.program.clone(), self.folder.node(node.id));
                let launch = Launch {
                    program,
                    cluster: name.clone(),
                    node: node.clone(),
                    dir,
                    lock: lock.clone(),
                    flags: flags.clone(),
                    metrics_port: super::metrics::node_port(self.ports.metrics, node.id),
                };
                self.processes.push(Process::start(launch, memory, conductor.observations()));
            }
        }
        let declared = Arc::new(declared);
        conductor.declare(declared.clone());
        self.operator = Some((conductor, declared));
        Ok(notes)
    }

    fn flags(&self, declared: &Declared) -> Vec<OsString> {
        let mut flags: Vec<_> = agent_flags(&security(declared)).map(OsString::from).collect();
        if !flags.is_empty() {
            flags.extend(["--keys".into(), self.vault.folder(&nodes_secret(declared.cluster_name())).into()]);
        }
        flags
    }

    fn catalog_id(&self) -> Option<ClusterId> {
        self.observations()?.borrow().catalog.cluster()
    }

    /// Renews certificates, and follows passwords.
    pub(super) fn keep_secrets(&mut self) -> anyhow::Result<()> {
        let id = self.catalog_id();
        let Some((conductor, declared)) = &mut self.operator else { return Ok(()) };
        self.vault.renew(declared, id)?;
        if declared.verifiers.as_ref() != Some(&self.vault.verifiers) {
            Arc::make_mut(declared).verifiers = Some(self.vault.verifiers.clone());
            conductor.declare(declared.clone());
        }
        Ok(())
    }

    /// Stops the nodes that are neither declared nor in the catalog. This waits for them, so a node that is declared again
    /// finds its ports free.
    ///
    /// A folder goes only on its node's own word that it holds nothing, and only as that node stops. Later, the word may
    /// be about an earlier folder: either that or the catalog may have been restored from a backup.
    fn dismiss(&mut self, declared: &Declared, observation: &Observation) -> anyhow::Result<()> {
        let is_gone = |process: &mut Process| declared.nodes.iter().all(|node| node.id != process.node.id);
        let gone: Vec<_> = self.processes.extract_if(.., is_gone).collect();
        let ids: BTreeSet<_> = gone.iter().map(|process| process.node.id).collect();
        Handle::current().block_on(join_all(gone.into_iter().map(Process::stop)));
        if ids.is_empty() || !observation.is_trusted() {
            return Ok(());
        }
        for folder in self.pages.root()?.emptied.intersection(&ids).map(|&id| self.folder.node(id)) {
            if let Err(error) = fs::remove_dir_all(&folder) {
                tracing::warn!("cannot remove {}: {error}", folder.display());
            }
        }
        Ok(())
    }

    /// Stores a state that has no StorageCluster, and stops everything. The data stays.
    pub(super) async fn retire(&mut self, next: Applied) -> anyhow::Result<()> {
        self.store(next)?;
        self.stop().await;
        Ok(())
    }

    pub(super) async fn stop(&mut self) {
        // The operator goes first, or it would hold elections as the nodes stop.
        self.operator = None;
        join_all(self.processes.drain(..).map(Process::stop)).await;
    }

    pub(super) fn observations(&self) -> Option<watch::Receiver<Arc<Observation>>> {
        self.operator.as_ref().map(|(conductor, _)| conductor.observations())
    }

    pub(super) fn observation(&self) -> anyhow::Result<Arc<Observation>> {
        Ok(self.observations().with_context(|| self.absence())?.borrow().clone())
    }

    /// Brings the mirrors and the processes in line with the catalog.
    pub(super) fn reflect(&mut self) -> anyhow::Result<()> {
        let Some((_, declared)) = &self.operator else { return Ok(()) };
        let (declared, observation) = (declared.clone(), self.observation()?);
        let steps = mirror_steps(&declared, &observation);
        let catalog = &observation.catalog;
        let has_other_nodes = declared.nodes.iter().map(Slot::of).ne(catalog.nodes().map(Slot::of));
        if !steps.is_empty() || has_other_nodes {
            self.adopt(self.applied.mirroring(steps))?;
        }
        if let Some(declared) = self.operator.as_ref().map(|(_, declared)| declared.clone()) {
            self.dismiss(&declared, &observation)?;
        }
        Ok(())
    }

    /// Also updates the mirrors, and forgets the resources that the status shows as erased.
    pub(super) fn status(&mut self) -> anyhow::Result<Status> {
        // Taken first, so that a node which it no longer lists has stopped by the time it is shown.
        let observation = self.observation()?;
        self.reflect()?;
        self.keep_secrets()?;
        let (_, declared) = self.operator.as_ref().with_context(|| self.absence())?;
        let mut status = ballast_plan::assess(declared, &observation, wall_clock());
        self.vault.remarks.iter().for_each(|(key, finding)| status.note(key, finding));
        for node in &mut status.nodes {
            node.pid = self.process(node.id).and_then(Process::pid);
            node.data_dir = Some(self.folder.node(node.id).display().to_string());
        }
        let erased: BTreeSet<_> = status.resources.extract_if(.., |report| report.erased).map(|it| it.key).collect();
        if !erased.is_empty() {
            self.adopt(self.applied.without(&erased))?;
        }
        Ok(status)
    }

    /// The folder of admin's Secret, if clients need it.
    pub(super) fn admin_secret(&self) -> Option<PathBuf> {
        let (_, declared) = self.operator.as_ref().filter(|(_, declared)| !self.flags(declared).is_empty())?;
        Some(self.vault.folder(&user_secret(declared.cluster_name(), ADMIN)))
    }

    pub(super) fn starting_nodes(&self) -> Vec<NodeId> {
        self.processes.iter().filter(|process| process.is_starting()).map(|process| process.node.id).collect()
    }

    fn process(&self, id: NodeId) -> Option<&Process> {
        self.processes.iter().find(|process| process.node.id == id)
    }

    fn store(&mut self, next: Applied) -> anyhow::Result<()> {
        if next != self.applied {
            next.store(&self.folder.manifests())?;
            self.applied = next;
        }
        Ok(())
    }

    fn nodes_of(&self, declared: &Declared, catalog: &Catalog) -> anyhow::Result<Vec<Node>> {
        let spec = &declared.cluster.spec;
        let count: u32 = spec.pool_sizes().map(|(_, nodes)| nodes).sum();
        ensure!(count <= MAX_NODES, "the StorageCluster has {count} nodes, and `ballast dev` runs at most {MAX_NODES}");
        let stored: Vec<_> = catalog.nodes().cloned().collect();
        let running: Vec<_> = self.processes.iter().map(|process| process.node.clone()).collect();
        let mut slots = node_slots(spec, catalog, &running.iter().map(Slot::of).collect::<Vec<_>>(), Numbering::Dense);
        // A lost catalog is recovered from these, declared or not.
        for sought in self.observation().map(|observation| observation.sought.clone()).unwrap_or_default() {
            slots.extend(slots.iter().all(|slot| slot.id != sought.id).then_some(sought));
        }
        addresses::assign(&slots, self.ports, &running, &stored, addresses::try_port)
    }

    fn absence(&self) -> String {
        let name = self.applied.cluster.as_deref().unwrap_or_default();
        format!("StorageCluster {name} was deleted; apply its manifest again to get its data back")
    }
}
