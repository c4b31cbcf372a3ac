//! How a StorageCluster protects its connections.

use std::time::Duration;

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use crate::Check;
use crate::duration::{self, duration_schema};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);
const MIN_LIFETIME: Duration = Duration::from_secs(10);
const CERTIFICATE_NEEDS_TLS: Check =
    ("!has(self.certificateSecret) || !has(self.tls) || self.tls", "certificateSecret has no use with tls: false");
const LIFETIME_IS_USABLE: Check = (
    "!has(self.certificateLifetime) || duration(self.certificateLifetime) >= duration('10s')",
    "certificateLifetime must be at least 10s",
);

#[derive(KubeSchema, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[x_kube(validation = CERTIFICATE_NEEDS_TLS, validation = LIFETIME_IS_USABLE)]
#[serde(rename_all = "camelCase")]
pub struct Security {
    /// Whether clients must use TLS. On Kubernetes, agents and operator use mutual TLS either way. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<bool>,
    /// Whether clients must log in, as admin or as a StorageUser. Default: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authentication: Option<bool>,
    /// A Secret with a CA in tls.crt and tls.key, which then signs all certificates. Default: the operator's own CA.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub authority_secret: Option<String>,
    /// A Secret with the certificate that clients are shown in tls.crt and tls.key, and its CA in ca.crt.
    /// Default: one that the operator issues.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$"))]
    pub certificate_secret: Option<String>,
    /// How long the certificates that the operator issues are valid. They are renewed after two thirds. Default: 2160h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "duration_schema")]
    pub certificate_lifetime: Option<String>,
}

impl Security {
    /// What `ballast dev` takes when the manifest says nothing.
    pub fn off() -> Self {
        Self { tls: Some(false), authentication: Some(false), ..Self::default() }
    }

    pub fn has_tls(&self) -> bool {
        self.tls != Some(false)
    }

    pub fn needs_login(&self) -> bool {
        self.authentication != Some(false)
    }

    pub fn lifetime(&self) -> Duration {
        duration::parse(self.certificate_lifetime.as_deref()).unwrap_or(DEFAULT_LIFETIME).max(MIN_LIFETIME)
    }
}
