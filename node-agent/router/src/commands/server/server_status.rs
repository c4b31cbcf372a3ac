//! `serverStatus`: the figures of this agent alone.

use ballast_query::{Result, Value};
use bson::raw::cstr;
use bson::{DateTime, RawDocumentBuf, rawdoc};

use super::{build_info, host_info};
use crate::request::Request;

/// As in MongoDB, `{section: 0}` leaves a section out, and a name that is not known is passed over.
pub(crate) fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (clients, (host, port)) = (&request.router.clients, super::address(request.router));
    let uptime = clients.started.elapsed();
    let mut reply = rawdoc! {
        "host": format!("{host}:{port}"),
        "version": build_info::VERSION,
        "process": "mongos",
        "pid": i64::from(std::process::id()),
        "uptime": uptime.as_secs() as f64,
        "uptimeMillis": uptime.as_millis() as i64,
        "uptimeEstimate": uptime.as_secs() as i64,
        "localTime": DateTime::now(),
    };
    let sections = [
        (cstr!("connections"), clients.connections(&request.router.seats)),
        (cstr!("network"), clients.network()),
        (cstr!("opcounters"), clients.operations()),
        (cstr!("mem"), memory()),
    ];
    for (name, section) in sections {
        if request.fields.value(name.as_str()).is_none_or(is_wanted) {
            reply.append(name, section);
        }
    }
    Ok(reply)
}

fn is_wanted(value: Value<'_>) -> bool {
    value.as_bool() != Some(false) && crate::fields::whole_number(value) != Some(0)
}

fn memory() -> RawDocumentBuf {
    let size = |label| host_info::mebibytes("/proc/self/status", label).map(|size| size as i32);
    let bits = usize::BITS as i32;
    match size("VmRSS:").zip(size("VmSize:")) {
        Some((resident, mapped)) => {
            rawdoc! { "bits": bits, "resident": resident, "virtual": mapped, "supported": true }
        }
        None => rawdoc! { "bits": bits, "supported": false },
    }
}
