//! The catalog as ConfigMaps, one for each page, and as Secrets for the pages of users, since more people may read a
//! ConfigMap. They have no owner, so they outlive their StorageCluster.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::Context;
use ballast_control::catalog::PageId;
use ballast_plan::Slot;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Secret};
use k8s_openapi::{ByteString, NamespaceResourceScope};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::api::{call, call_within};
use super::objects::{CATALOG, labels, selector};
use crate::conductor::{PageStore, Token};

const KEY: &str = "page";
/// Short, because a change of membership waits for its write to be settled.
const PAGE_LIMIT: Duration = Duration::from_secs(3);
/// How many pages one call lists, so that it ends in time however large the catalog is.
const LISTED_AT_ONCE: u32 = 32;

type Data = Option<std::collections::BTreeMap<String, ByteString>>;

/// A kind of object that holds a page.
trait Holder:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + Clone + Debug + Default + Serialize + DeserializeOwned
{
    /// What parts its name. A Secret with a dash could be that of a user.
    const SEPARATOR: char;

    fn data(&mut self) -> &mut Data;
}

impl Holder for ConfigMap {
    const SEPARATOR: char = '-';

    fn data(&mut self) -> &mut Data {
        &mut self.binary_data
    }
}

impl Holder for Secret {
    const SEPARATOR: char = '.';

    fn data(&mut self) -> &mut Data {
        &mut self.data
    }
}

struct Shelf<K> {
    api: Api<K>,
    cluster: String,
}

impl<K: Holder> Shelf<K> {
    fn prefix(&self) -> String {
        format!("{}{}{CATALOG}-", self.cluster, K::SEPARATOR)
    }

    fn describe(name: &str) -> String {
        format!("{} {name}", K::kind(&()))
    }

    fn contents(mut object: K) -> anyhow::Result<(Token, Vec<u8>)> {
        let name = Self::describe(&object.name_any());
        let token = object.resource_version().with_context(|| format!("{name} has no resourceVersion"))?;
        let bytes = object.data().as_mut().and_then(|data| data.remove(KEY));
        Ok((token, bytes.unwrap_or_default().0))
    }

    async fn list(&self) -> anyhow::Result<Vec<(PageId, Token, Vec<u8>)>> {
        let mut params = ListParams::default().labels(&selector(&self.cluster, CATALOG)).limit(LISTED_AT_ONCE);
        let mut pages = Vec::new();
        loop {
            let listed = call(self.api.list(&params)).await?;
            for object in listed.items {
                let name = object.name_any();
                if let Some(page) = name.strip_prefix(&self.prefix()) {
                    let misfit = || format!("{} is labelled as part of the catalog", Self::describe(&name));
                    let (page, (token, bytes)) = (page.parse().with_context(misfit)?, Self::contents(object)?);
                    pages.push((page, token, bytes));
                }
            }
            params.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(pages);
            }
        }
    }

    async fn read(&self, page: PageId) -> anyhow::Result<Option<(Token, Vec<u8>)>> {
        let name = format!("{}{page}", self.prefix());
        call_within(PAGE_LIMIT, self.api.get_opt(&name)).await?.map(Self::contents).transpose()
    }

    async fn swap(&self, page: PageId, expected: Option<Token>, bytes: Vec<u8>) -> anyhow::Result<Token> {
        let (name, params, mut object) = (format!("{}{page}", self.prefix()), PostParams::default(), K::default());
        *object.data() = Some([(KEY.to_owned(), ByteString(bytes))].into());
        *object.labels_mut() = labels(&self.cluster, CATALOG);
        (object.meta_mut().name, object.meta_mut().resource_version) = (Some(name.clone()), expected);
        let stored = match object.meta().resource_version {
            Some(_) => call_within(PAGE_LIMIT, self.api.replace(&name, &params, &object)).await,
            None => call_within(PAGE_LIMIT, self.api.create(&params, &object)).await,
        };
        Ok(Self::contents(stored.with_context(|| format!("cannot write {}", Self::describe(&name)))?)?.0)
    }
}

pub(super) struct KubernetesPages {
    maps: Shelf<ConfigMap>,
    secrets: Shelf<Secret>,
    claims: Api<PersistentVolumeClaim>,
}

impl KubernetesPages {
    pub(super) fn new(client: Client, namespace: &str, cluster: String) -> Self {
        let maps = Shelf { api: Api::namespaced(client.clone(), namespace), cluster: cluster.clone() };
        let claims = Api::namespaced(client.clone(), namespace);
        Self { maps, claims, secrets: Shelf { api: Api::namespaced(client, namespace), cluster } }
    }
}

impl PageStore for KubernetesPages {
    async fn volumes(&self) -> anyhow::Result<Vec<Slot>> {
        super::volumes::list(&self.claims, &self.maps.cluster).await
    }

    async fn list(&self) -> anyhow::Result<Vec<(PageId, Token, Vec<u8>)>> {
        let (maps, secrets) = tokio::try_join!(self.maps.list(), self.secrets.list())?;
        Ok(maps.into_iter().chain(secrets).collect())
    }

    async fn read(&self, page: PageId) -> anyhow::Result<Option<(Token, Vec<u8>)>> {
        if let PageId::Users(_) = page { self.secrets.read(page).await } else { self.maps.read(page).await }
    }

    async fn swap(&self, page: PageId, expected: Option<Token>, bytes: Vec<u8>) -> anyhow::Result<Token> {
        match page {
            PageId::Users(_) => self.secrets.swap(page, expected, bytes).await,
            _ => self.maps.swap(page, expected, bytes).await,
        }
    }
}
