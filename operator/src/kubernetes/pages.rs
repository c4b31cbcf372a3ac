//! The catalog as ConfigMaps, one for each page. They have no owner, so they outlive their StorageCluster.

use std::time::Duration;

use anyhow::Context;
use ballast_control::catalog::PageId;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, ObjectMeta, PostParams};
use kube::{Api, Client, ResourceExt};

use super::api::{call, call_within};
use super::objects::{labels, selector};
use crate::conductor::{PageStore, Token};

const COMPONENT: &str = "catalog";
const KEY: &str = "page";
/// Short, because a change of membership waits for its write to be settled.
const PAGE_LIMIT: Duration = Duration::from_secs(3);
/// How many pages one call lists, so that it ends in time however large the catalog is.
const LISTED_AT_ONCE: u32 = 32;

pub(super) struct ConfigMapPages {
    maps: Api<ConfigMap>,
    cluster: String,
}

impl ConfigMapPages {
    pub(super) fn new(client: Client, namespace: &str, cluster: String) -> Self {
        Self { maps: Api::namespaced(client, namespace), cluster }
    }

    fn prefix(&self) -> String {
        format!("{}-{COMPONENT}-", self.cluster)
    }

    fn name(&self, page: PageId) -> String {
        format!("{}{page}", self.prefix())
    }
}

fn contents(map: ConfigMap) -> anyhow::Result<(Token, Vec<u8>)> {
    let name = map.name_any();
    let token = map.resource_version().with_context(|| format!("ConfigMap {name} has no resourceVersion"))?;
    let bytes = map.binary_data.and_then(|mut data| data.remove(KEY));
    Ok((token, bytes.with_context(|| format!("ConfigMap {name} has no binaryData.{KEY}"))?.0))
}

impl PageStore for ConfigMapPages {
    async fn list(&self) -> anyhow::Result<Vec<(PageId, Token, Vec<u8>)>> {
        let mut params = ListParams::default().labels(&selector(&self.cluster, COMPONENT)).limit(LISTED_AT_ONCE);
        let mut maps = Vec::new();
        loop {
            let listed = call(self.maps.list(&params)).await?;
            maps.extend(listed.items);
            params.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        let mut pages = Vec::new();
        for map in maps {
            let name = map.name_any();
            if let Some(page) = name.strip_prefix(&self.prefix()) {
                let page =
                    page.parse().with_context(|| format!("ConfigMap {name} is labelled as part of the catalog"))?;
                let (token, bytes) = contents(map)?;
                pages.push((page, token, bytes));
            }
        }
        Ok(pages)
    }

    async fn read(&self, page: PageId) -> anyhow::Result<Option<(Token, Vec<u8>)>> {
        call_within(PAGE_LIMIT, self.maps.get_opt(&self.name(page))).await?.map(contents).transpose()
    }

    async fn swap(&self, page: PageId, expected: Option<Token>, bytes: Vec<u8>) -> anyhow::Result<Token> {
        let (name, params) = (self.name(page), PostParams::default());
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                labels: Some(labels(&self.cluster, COMPONENT)),
                resource_version: expected,
                ..ObjectMeta::default()
            },
            binary_data: Some([(KEY.to_owned(), ByteString(bytes))].into()),
            ..ConfigMap::default()
        };
        let stored = match map.metadata.resource_version {
            Some(_) => call_within(PAGE_LIMIT, self.maps.replace(&name, &params, &map)).await,
            None => call_within(PAGE_LIMIT, self.maps.create(&params, &map)).await,
        };
        Ok(contents(stored.with_context(|| format!("cannot write ConfigMap {name}"))?)?.0)
    }
}
