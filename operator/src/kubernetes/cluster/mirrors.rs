//! Writes the resources that mirror what clients have made.

use ballast_crds::Resource;
use ballast_plan::MirrorStep;
use futures::StreamExt;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use serde_json::json;

use super::finalizers::{FINALIZER, set_finalizer};
use super::{Board, Turns, Work};
use crate::kubernetes::api::{CALLS_AT_ONCE, MANAGER, Trouble, call};

pub(super) async fn keep(work: &Work, board: &Board) {
    let (mut turns, mut trouble) = (Turns::of(board), Trouble::default());
    loop {
        let judgement = turns.next().await;
        let due: Vec<_> = judgement.mirrors.iter().map(|step| take(work, step)).collect();
        turns.again = !due.is_empty();
        let outcomes: Vec<_> = futures::stream::iter(due).buffered(CALLS_AT_ONCE).collect().await;
        trouble.check("write a mirror resource", outcomes.into_iter().collect::<anyhow::Result<()>>());
    }
}

async fn take(work: &Work, step: &MirrorStep) -> anyhow::Result<()> {
    match step {
        MirrorStep::Create(mirror) => create(work, mirror).await,
        MirrorStep::Update(mirror) => update(work, mirror).await,
        MirrorStep::Remove(mirror) => remove(work, mirror).await,
    }
}

async fn create(work: &Work, mirror: &Resource) -> anyhow::Result<()> {
    let mut object = json!(mirror);
    object["metadata"]["finalizers"] = json!([FINALIZER]);
    let params = PostParams { field_manager: Some(MANAGER.to_owned()), ..PostParams::default() };
    call(work.api(mirror.kind()).create(&params, &serde_json::from_value(object)?)).await.map(drop)
}

/// Fails if the resource has changed, so that a user's edit is never overwritten.
async fn update(work: &Work, mirror: &Resource) -> anyhow::Result<()> {
    let object = json!(mirror);
    let replacements = ["/metadata/resourceVersion", "/metadata/labels", "/spec"]
        .map(|path| json!({"op": "replace", "path": path, "value": object.pointer(path)}));
    let patch = Patch::<()>::Json(serde_json::from_value(json!(replacements))?);
    let params = PatchParams { field_manager: Some(MANAGER.to_owned()), ..PatchParams::default() };
    call(work.api(mirror.kind()).patch(&mirror.key().name, &params, &patch)).await.map(drop)
}

/// Deletes only the version that has no finalizer, so this deletion can never be taken for a user's and erase data.
async fn remove(work: &Work, mirror: &Resource) -> anyhow::Result<()> {
    let released = set_finalizer(work, mirror, false).await?;
    let preconditions = Preconditions { resource_version: released.resource_version, uid: released.uid };
    let params = DeleteParams::default().preconditions(preconditions);
    call(work.api(mirror.kind()).delete(&mirror.key().name, &params)).await.map(drop)
}
