//! Keeps a cluster's Secrets, and hands what they hold to the conductor. It goes on whatever else is blocked or paused.
//!
//! Secrets are read at intervals and not watched, so the operator never holds any but those of its clusters.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use ballast_control::access::ADMIN;
use ballast_control::access::scram::Verifier;
use ballast_control::catalog::Catalog;
use ballast_control::{ClusterId, Moment};
use ballast_crds::{Kind, Resource, StorageCluster};
use futures::StreamExt;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::{ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use time::OffsetDateTime;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::{Board, Judgement, Turns, Work, reference, set};
use crate::credentials::{self, Files, Locksmith, Needs, Remarks, Secrets, user_secret};
use crate::kubernetes::api::{CALLS_AT_ONCE, Refused, Taken, Trouble, call};
use crate::kubernetes::objects::{self, CLUSTER_LABEL, OPERATOR_NAMESPACE_KEY, TOKEN_KEY, status_secret};

const COMPONENT: &str = "credentials";
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A change to a Pod makes its kubelet refresh the mounted Secret, which it otherwise does once a minute or so.
const RENEWED_ANNOTATION: &str = "ballast.dev/keys-renewed-at";
/// The time for a kubelet to hear of the Secret first.
const SPREADING_TIME: Duration = Duration::from_millis(300);

/// What the stored Secrets give.
#[derive(Clone, Default, PartialEq)]
pub(in crate::kubernetes) struct Credentials {
    pub verifiers: BTreeMap<String, Verifier>,
    /// What `ballast status` must show.
    pub token: Option<String>,
    /// When the first certificate ends, in seconds since 1970.
    pub expires_at: Option<i64>,
}

pub(super) async fn keep(work: &Work, board: &Board, mut locksmith: Locksmith) {
    let (mut turns, mut trouble, mut checked) = (Turns::of(board), Trouble::default(), None);
    // After a takeover, elections wait for these.
    if let Ok(own) = list(work).await {
        locksmith.load_keys(&work.name, &contents(&own));
    }
    loop {
        let judgement = turns.next().await;
        turns.again = true;
        let Some((cluster, summary)) = judgement.snapshot.cluster().zip(work.summary.borrow().clone()) else {
            continue;
        };
        let users = Needs::users_of(&summary.declared);
        let owners = owners(work, &judgement);
        let catalog = &summary.observation.catalog;
        let wishes = (needs(work, cluster, &judgement, users, catalog), owners, catalog.cluster());
        let interval = MAX_CHECK_INTERVAL.min(wishes.0.security.lifetime() / 12);
        if checked.as_ref().is_some_and(|(at, old)| *old == wishes && Moment::now().since(*at) < interval) {
            continue;
        }
        let outcome = settle(work, board, &judgement, &wishes, &mut locksmith).await;
        checked = trouble.check("keep the Secrets", outcome).map(|()| (Moment::now(), wishes));
    }
}

/// By the Secret's name.
type Owners = BTreeMap<String, OwnerReference>;

/// The other Secrets have none. They stay with the data, so that clients go on once the cluster is applied again.
fn owners(work: &Work, judgement: &Judgement) -> Owners {
    let owner = |resource: &Resource| {
        let it = reference(resource);
        let secret = match resource.kind() {
            Kind::StorageCluster => status_secret(&work.name),
            Kind::StorageUser => user_secret(&work.name, it.name.as_ref()?),
            _ => return None,
        };
        let (api_version, kind, name, uid) = (it.api_version?, it.kind?, it.name?, it.uid?);
        Some((secret, OwnerReference { api_version, kind, name, uid, ..OwnerReference::default() }))
    };
    judgement.snapshot.resources.iter().filter_map(|resource| owner(resource)).collect()
}

fn needs(work: &Work, cluster: &StorageCluster, judgement: &Judgement, users: Vec<String>, catalog: &Catalog) -> Needs {
    let installation = &work.context.installation;
    let staying = || judgement.slots.iter().filter(|slot| slot.is_declared(&cluster.spec));
    let outside = match catalog.cluster() {
        Some(_) => catalog.nodes().filter_map(|node| node.external.clone()).collect(),
        None => staying().filter_map(|slot| judgement.snapshot.external_endpoint(&slot.name(&work.name))).collect(),
    };
    Needs {
        cluster: work.name.clone(),
        peer_name: objects::peer_name(&work.namespace, &work.name),
        security: objects::security(cluster),
        users,
        hosts: objects::client_names(cluster, installation),
        inside: staying().map(|slot| objects::endpoint(cluster, slot, installation)).collect(),
        outside,
    }
}

async fn settle(
    work: &Work,
    board: &Board,
    judgement: &Judgement,
    (needs, owners, id): &(Needs, Owners, Option<ClusterId>),
    locksmith: &mut Locksmith,
) -> anyhow::Result<()> {
    let mut own = list(work).await?;
    // What an earlier user of the same name has left must not log the new one in.
    for (name, secret) in &mut own {
        let owner = owners.get(name);
        let is_former = |it: &OwnerReference| owner.is_some_and(|owner| owner.kind == it.kind && owner.uid != it.uid);
        if secret.owner_references().iter().any(is_former) {
            secret.owner_references_mut().retain(|it| !is_former(it));
            secret.data = None;
        }
    }
    let mut stored = contents(&own);
    locksmith.load_keys(&work.name, &stored);
    for name in needs.named() {
        let found = call(api(work).get_opt(name)).await.with_context(|| format!("Secret {name}"))?;
        stored.extend(found.map(|secret| (name.clone(), files(&secret))));
    }
    let mut outcome = Ok(());
    // The nodes are known from the catalog, or from the volumes while it is recovered, which takes certificates.
    if judgement.snapshot.staying_cluster().is_some() && (id.is_some() || !judgement.slots.is_empty()) {
        let mut due = block_in_place(|| credentials::due(needs, &stored, OffsetDateTime::now_utc()));
        due.secrets.extend(status_files(work, &stored));
        let has_new_keys = due
            .secrets
            .iter()
            .any(|(name, _)| *name == credentials::nodes_secret(&work.name) && own.contains_key(name));
        for (name, files) in due.secrets {
            match write(work, &name, &files, own.remove(&name), owners.get(&name)).await {
                Ok(()) => drop(stored.insert(name, files)),
                Err(error) if Refused::lasts(&error) || error.is::<Taken>() => {
                    refuse(needs, &name, &error, &mut due.remarks)
                }
                Err(error) => return Err(error.context(format!("Secret {name}"))),
            }
        }
        board.remark(COMPONENT, due.remarks);
        locksmith.load_keys(&work.name, &stored);
        if has_new_keys {
            outcome = refresh_mounts(work, judgement).await;
        }
    }
    let credentials = Credentials {
        verifiers: block_in_place(|| locksmith.verifiers(needs, *id, &stored)),
        token: stored.get(&status_secret(&work.name)).and_then(|files| files.get(TOKEN_KEY)).cloned(),
        expires_at: Locksmith::expiry(&work.name, &stored),
    };
    set(&board.credentials, credentials);
    outcome
}

fn refuse(needs: &Needs, secret: &str, error: &anyhow::Error, remarks: &mut Remarks) {
    let user = needs.users.iter().find(|user| user_secret(&needs.cluster, user) == secret);
    remarks.push(needs.unusable(user.map_or(ADMIN, String::as_str), secret, &error.to_string()));
}

/// `None` if it is stored as it should be.
fn status_files(work: &Work, stored: &Secrets) -> Option<(String, Files)> {
    let name = status_secret(&work.name);
    let token = stored.get(&name).and_then(|files| files.get(TOKEN_KEY)).filter(|token| !token.is_empty());
    let files = Files::from([
        (TOKEN_KEY.to_owned(), token.cloned().unwrap_or_else(credentials::random_text)),
        (OPERATOR_NAMESPACE_KEY.to_owned(), work.context.installation.namespace.clone()),
    ]);
    (stored.get(&name) != Some(&files)).then_some((name, files))
}

fn api(work: &Work) -> Api<Secret> {
    Api::namespaced(work.context.client.clone(), &work.namespace)
}

/// A user who brings a password of their own need set only this label.
async fn list(work: &Work) -> anyhow::Result<BTreeMap<String, Secret>> {
    let own = format!("{CLUSTER_LABEL}={},{}!={}", work.name, objects::COMPONENT_LABEL, objects::CATALOG);
    let listed = call(api(work).list(&ListParams::default().labels(&own))).await?;
    Ok(listed.into_iter().map(|secret| (secret.name_any(), secret)).collect())
}

fn contents(secrets: &BTreeMap<String, Secret>) -> Secrets {
    secrets.iter().map(|(name, secret)| (name.clone(), files(secret))).collect()
}

fn files(secret: &Secret) -> Files {
    secret.data.iter().flatten().map(|(key, bytes)| (key.clone(), String::from_utf8_lossy(&bytes.0).into())).collect()
}

async fn write(
    work: &Work,
    name: &str,
    files: &Files,
    old: Option<Secret>,
    owner: Option<&OwnerReference>,
) -> anyhow::Result<()> {
    let metadata = ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() };
    let mut secret = old.unwrap_or(Secret { metadata, ..Secret::default() });
    secret.labels_mut().extend(objects::labels(&work.name, COMPONENT));
    secret.data = Some(files.iter().map(|(key, text)| (key.clone(), ByteString(text.clone().into()))).collect());
    if secret.owner_references().is_empty() {
        secret.owner_references_mut().extend(owner.cloned());
    }
    let (api, params) = (api(work), PostParams::default());
    if secret.resource_version().is_some() {
        return call(api.replace(name, &params, &secret)).await.map(drop);
    }
    call(api.get_metadata_opt(name)).await?.map_or(Ok(()), |other| Taken::check(&other.metadata, &work.name))?;
    call(api.create(&params, &secret)).await.map(drop)
}

async fn refresh_mounts(work: &Work, judgement: &Judgement) -> anyhow::Result<()> {
    sleep(SPREADING_TIME).await;
    let pods = Api::<Pod>::namespaced(work.context.client.clone(), &work.namespace);
    let now = k8s_openapi::jiff::Timestamp::now().to_string();
    let (params, patch) =
        (PatchParams::default(), Patch::Merge(json!({"metadata": {"annotations": {RENEWED_ANNOTATION: now}}})));
    let patches: Vec<_> =
        judgement.snapshot.pods.keys().map(|name| call(pods.patch_metadata(name, &params, &patch))).collect();
    let outcomes: Vec<_> = futures::stream::iter(patches).buffer_unordered(CALLS_AT_ONCE).collect().await;
    outcomes.into_iter().try_for_each(|outcome| outcome.map(drop)).context("cannot tell the Pods of new certificates")
}
