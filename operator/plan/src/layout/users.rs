//! Keeps the catalog's users equal to the declared ones. Unlike data, a user goes by its mere absence.

use std::collections::BTreeSet;

use ballast_control::access::{ADMIN, Grant, User};
use ballast_control::catalog::{Edit, PageId};
use ballast_control::envelope;
use ballast_crds::{Kind, ResourceKey};

use super::{Effect, Layout};
use crate::status::CREATING;

impl Layout<'_> {
    pub(super) fn plan_users(&mut self) {
        let Self { declared, catalog, .. } = *self;
        if declared.verifiers.is_none() {
            return;
        }
        let mut names = BTreeSet::from([ADMIN]);
        self.plan_user(&self.cluster_key(), ADMIN, Vec::new());
        for user in declared.users.iter().filter(|user| user.metadata.deletion_timestamp.is_none()) {
            let name = user.metadata.name.as_deref().unwrap_or_default();
            if names.insert(name) {
                let grants = user.spec.grants.iter().filter_map(|grant| grant.for_catalog()).collect();
                self.plan_user(&Kind::StorageUser.key(&user.metadata), name, grants);
            }
        }
        for user in catalog.users().filter(|user| !names.contains(user.name.as_str())) {
            self.edit(&Kind::StorageUser.named(&user.name), Edit::ForgetUser(user.name.clone()));
        }
    }

    /// Grants change even while the user's Secret cannot be read, so nothing delays taking one away.
    fn plan_user(&mut self, key: &ResourceKey, name: &str, grants: Vec<Grant>) {
        let stored = self.catalog.user(name);
        let known = self.declared.verifiers.as_ref().and_then(|verifiers| verifiers.get(name));
        let Some(verifier) = known.or(stored.map(|user| &user.verifier)).cloned() else {
            return self.hold(key, Effect::Blocks.because(CREATING, format!("user {name} is getting a password")));
        };
        let user = User { name: name.to_owned(), verifier, grants };
        if stored == Some(&user) {
            return;
        }
        let size = |user: &User| envelope::seal(0, &(&user.name, user)).len();
        let growth = size(&user).saturating_sub(stored.map_or(0, size));
        match (self.room.grow(self.catalog, PageId::of_user(name), growth, "users or grants"), stored) {
            (Ok(()), _) => self.edit(key, Edit::PutUser(user)),
            (Err(cause), stored) => {
                self.hold(key, Effect::Blocks.because("CatalogFull", cause));
                if let Some(stored) = stored {
                    let grants = stored.grants.iter().filter(|grant| user.grants.contains(grant)).cloned().collect();
                    let kept = User { grants, ..user };
                    if kept != *stored {
                        self.edit(key, Edit::PutUser(kept));
                    }
                }
            }
        }
    }
}
