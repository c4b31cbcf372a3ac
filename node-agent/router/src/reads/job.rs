//! What all parts of one read share.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ballast_control::catalog::Namespace;
use ballast_query::pipeline::{SpillFile, Target, Workspace};
use ballast_query::{Code, Error, Result, Variables, fields};
use ballast_shard::Consistency;
use bson::RawDocument;
use bson::spec::ElementType;
use parking_lot::Mutex;

use super::spill::SpillFolder;
use super::worker::off_thread;
use crate::Router;
use crate::concern::WriteConcern;
use crate::memory::{Share, Use};

/// MongoDB's limit. Parsing checks it too, but cannot see through views.
const MAX_DEPTH: u8 = 20;
/// Any other operator takes time in proportion to its input.
const LOOPING_OPERATORS: [&str; 13] = [
    "$range",
    "$map",
    "$filter",
    "$reduce",
    "$let",
    "$regex",
    "$regexMatch",
    "$regexFind",
    "$regexFindAll",
    "$replaceAll",
    "$jsonSchema",
    "$densify",
    "$setWindowFields",
];
const MAX_LIGHT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Options {
    pub(crate) forbids_disk_use: bool,
    pub(crate) allows_partial_results: bool,
    pub(crate) concern: WriteConcern,
    pub(crate) bypasses_validation: bool,
    /// For `explain`: `$out` and `$merge` write nothing.
    pub(crate) is_dry_run: bool,
}

pub(crate) struct Job {
    pub(crate) options: Options,
    /// A shard did not answer, and was left out.
    pub(crate) is_partial: AtomicBool,
    /// What its sorts and groups hold.
    memory: Mutex<Share>,
    spills: Arc<SpillFolder>,
}

impl Workspace for Job {
    fn claim(&self, bytes: usize) -> bool {
        let mut memory = self.memory.lock();
        let total = memory.bytes() + bytes;
        memory.resize_for(Use::Work, total)
    }

    fn release(&self, bytes: usize) {
        let mut memory = self.memory.lock();
        let total = memory.bytes().saturating_sub(bytes);
        memory.resize(total);
    }

    fn allows_disk_use(&self) -> bool {
        !self.options.forbids_disk_use
    }

    fn file(&self) -> io::Result<Box<dyn SpillFile>> {
        Ok(Box::new(self.spills.file()?))
    }
}

/// The surroundings of a pipeline or a sub-pipeline.
#[derive(Clone)]
pub(crate) struct Scope {
    pub(crate) job: Arc<Job>,
    pub(crate) database: Arc<str>,
    pub(crate) variables: Variables,
    pub(crate) consistency: Consistency,
    /// Even one document may take long, so none is handled on the network thread.
    pub(super) may_run_long: bool,
    /// Whether `config` gives the bounds of chunks and zones.
    pub(crate) shows_keys: bool,
    depth: u8,
}

impl Scope {
    pub(crate) fn new(
        router: &Router,
        database: &str,
        variables: Variables,
        options: Options,
        command: &RawDocument,
    ) -> Self {
        let (memory, spills) = (Mutex::new(router.cursor_memory.share()), router.spills.clone());
        let job = Arc::new(Job { options, is_partial: AtomicBool::new(false), memory, spills });
        Self {
            job,
            database: database.into(),
            variables,
            consistency: Consistency::default(),
            may_run_long: may_run_long(command),
            shows_keys: false,
            depth: 0,
        }
    }

    /// For work that evaluates expressions. Parsing does, as it folds constants.
    pub(crate) async fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Variables) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if !self.may_run_long {
            return work(&self.variables);
        }
        let variables = self.variables.clone();
        off_thread(move || work(&variables)).await
    }

    pub(super) fn nested(&self) -> Result<Self> {
        if self.depth == MAX_DEPTH {
            let message = format!("sub-pipelines are nested more than {MAX_DEPTH} deep");
            return Err(Error::new(Code::MAX_SUB_PIPELINE_DEPTH_EXCEEDED, message));
        }
        Ok(Self { depth: self.depth + 1, ..self.clone() })
    }

    pub(super) fn workspace(&self) -> Arc<dyn Workspace> {
        self.job.clone()
    }

    /// An empty share of the pool.
    pub(super) fn share(&self) -> Share {
        self.job.memory.lock().another()
    }

    pub(super) fn namespace(&self, target: &Target) -> Namespace {
        let database = target.database.as_deref().unwrap_or(&self.database).into();
        Namespace { database, collection: target.collection.clone() }
    }
}

/// Whether a command or a view's pipeline can spend long on a small document.
pub(super) fn may_run_long(spec: &RawDocument) -> bool {
    spec.as_bytes().len() > MAX_LIGHT_BYTES || mentions(spec, &LOOPING_OPERATORS)
}

/// A regular expression counts as `$regex`.
fn mentions(spec: &RawDocument, operators: &[&str]) -> bool {
    fields(spec).any(|field| {
        let name = if field.kind() == ElementType::RegularExpression { b"$regex" } else { field.name_bytes() };
        (name.starts_with(b"$") && operators.iter().any(|operator| operator.as_bytes() == name))
            || field.children().is_some_and(|children| mentions(children, operators))
    })
}

#[cfg(test)]
mod tests {
    use bson::rawdoc;

    use super::*;

    #[test]
    fn loops_and_patterns_may_run_long() {
        let pattern = bson::Regex { pattern: "a+".try_into().unwrap(), options: "".try_into().unwrap() };
        assert!(!may_run_long(&rawdoc! { "filter": { "a": { "$in": [1, "$range"] } } }));
        assert!(may_run_long(&rawdoc! { "filter": { "a": { "$in": [pattern] } } }));
        assert!(may_run_long(&rawdoc! { "pipeline": [{ "$set": { "a": { "$range": [0, 9] } } }] }));
    }
}
