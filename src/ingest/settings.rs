//! How to connect to a source.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use gio::prelude::Cast;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Aspect, Source};
use crate::types::Secret;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Transport {
    #[default]
    Tcp,
    /// Falls back to TCP when nothing arrives.
    Udp,
}

/// Everything whose change needs a new connection.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceSettings {
    pub source: Source,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub ca_file: Option<PathBuf>,
    pub tls_verify: bool,
    pub transport: Transport,
    /// `auto`, a built-in profile or a profile file.
    pub decoder: String,
    pub decode_threads: u32,
    pub timeout: Duration,
    /// Degrees clockwise.
    pub rotate: u16,
    pub aspect: Option<Aspect>,
    /// Play files at their own speed, not as fast as possible.
    pub paced: bool,
    pub repeat: bool,
}

impl SourceSettings {
    /// The keys win over what the URL holds.
    pub(super) fn credentials(&self) -> Option<(String, Secret)> {
        let (user, password) = self.source.url().and_then(|url| url.credentials()).unzip();
        let password = self.password.clone().or(password).unwrap_or_else(|| Secret::new(""));
        Some((self.username.clone().or(user)?, password))
    }

    /// The certificates in `ca_file`. GIO alone would take an unreadable file for an empty one.
    pub(super) fn authorities(&self) -> anyhow::Result<Option<gio::TlsDatabase>> {
        let Some(path) = &self.ca_file else { return Ok(None) };
        let cannot_read = || format!("cannot read `ca_file` {}", path.display());
        let certificates = gio::TlsCertificate::list_new_from_file(path).with_context(cannot_read)?;
        anyhow::ensure!(!certificates.is_empty(), "{}: it holds no PEM certificate", cannot_read());
        Ok(Some(gio::TlsFileDatabase::new(std::path::absolute(path)?).with_context(cannot_read)?.upcast()))
    }
}
