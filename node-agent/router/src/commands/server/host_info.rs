//! `hostInfo`.

use std::env::consts::{ARCH, OS};
use std::{fs, thread};

use ballast_query::Result;
use bson::raw::cstr;
use bson::{DateTime, RawDocumentBuf, rawdoc};

use crate::request::Request;

pub(crate) fn run(request: &Request<'_>) -> Result<RawDocumentBuf> {
    request.finish()?;
    let (host, port) = super::address(request.router);
    let mut system = rawdoc! {
        "currentTime": DateTime::now(),
        "hostname": format!("{host}:{port}"),
        "cpuAddrSize": usize::BITS as i32,
        "numCores": thread::available_parallelism().map_or(1, usize::from) as i32,
        "cpuArch": ARCH,
    };
    if let Some(size) = mebibytes("/proc/meminfo", "MemTotal:") {
        system.append(cstr!("memSizeMB"), size);
    }
    let kernel = |part: &str| fs::read_to_string(format!("/proc/sys/kernel/{part}")).unwrap_or_default();
    let os = rawdoc! { "type": kernel("ostype").trim(), "name": OS, "version": kernel("osrelease").trim() };
    Ok(rawdoc! { "system": system, "os": os, "extra": {} })
}

/// One of the sizes that Linux gives as `label 123 kB`.
pub(super) fn mebibytes(file: &str, label: &str) -> Option<i64> {
    let text = fs::read_to_string(file).ok()?;
    let size = text.lines().find_map(|line| line.strip_prefix(label))?.split_whitespace().next()?;
    Some(size.parse::<i64>().ok()? >> 10)
}
