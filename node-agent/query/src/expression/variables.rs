//! What a command fixes before its expressions run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ballast_control::clock::wall_clock;
use bson::{RawDocument, RawDocumentBuf};
use serde::{Deserialize, Serialize};

use super::Expression;
use super::build::check_size;
use crate::{Code, Error, OwnedValue, Result, Value, fields};

/// `$$NOW` and the variables of `let`. Parsers put their values in as constants, so a planner sees them too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Variables {
    /// Milliseconds since 1970.
    pub now: i64,
    /// `None` is a missing value.
    pub bound: BTreeMap<String, Option<OwnedValue>>,
    /// Defined but without values yet, in a pipeline that is only being checked.
    pub unknown: BTreeSet<String>,
    #[serde(skip)]
    pub(crate) expansion: Expansion,
}

/// The bytes that parsers have made out of small constants, as with `$range`. Clones share the count, so it covers
/// all the expressions of a command.
#[derive(Clone, Debug, Default)]
pub(crate) struct Expansion(Arc<AtomicUsize>);

impl Expansion {
    const MAX_BYTES: usize = 16 << 20;

    pub(super) fn add(&self, bytes: usize) {
        self.0.fetch_add(bytes, Ordering::Relaxed);
    }

    pub(super) fn is_used_up(&self) -> bool {
        self.0.load(Ordering::Relaxed) > Self::MAX_BYTES
    }
}

/// It decides when a value is computed, and not what it is.
impl PartialEq for Expansion {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Variables {
    pub fn at_present() -> Self {
        Self { now: wall_clock() as i64, ..Self::default() }
    }

    pub fn bind(&mut self, name: &str, value: Option<OwnedValue>) {
        self.unknown.remove(name);
        self.bound.insert(name.into(), value);
    }

    /// Checks a stage's `let`, and defines its names, so that the stage's pipeline can be checked without a document.
    pub fn with_unknown(&self, spec: &RawDocument) -> Result<Variables> {
        let mut variables = self.clone();
        for field in fields(spec) {
            check_variable_name(field.name())?;
            Expression::parse(field.value(), self)?;
            variables.unknown.insert(field.name().into());
        }
        Ok(variables)
    }

    /// Adds the variables of a command's `let`. Each sees those before it, and there is no document.
    pub fn with_command_let(&self, spec: &RawDocument) -> Result<Variables> {
        self.extended(spec, |earlier, value| {
            let (expression, mut names) = (Expression::parse(value, earlier)?, BTreeSet::new());
            if !expression.dependencies(&mut names) || !names.is_empty() {
                return Err(Error::new(Code(4890500), "the 'let' of a command cannot read fields"));
            }
            Ok(expression.evaluate(&RawDocumentBuf::new())?.into_owned())
        })
    }

    fn extended(
        &self,
        spec: &RawDocument,
        evaluate: impl Fn(&Variables, Value<'_>) -> Result<Option<OwnedValue>>,
    ) -> Result<Variables> {
        let (mut variables, mut bytes) = (self.clone(), 0);
        for field in fields(spec) {
            check_variable_name(field.name())?;
            let value = evaluate(&variables, field.value())?;
            bytes += value.as_ref().map_or(0, OwnedValue::heap_bytes);
            check_size(bytes)?;
            variables.bind(field.name(), value);
        }
        Ok(variables)
    }

    pub(super) fn get(&self, name: &str) -> Result<Option<Value<'_>>> {
        match (name, self.bound.get(name)) {
            (_, Some(value)) => Ok(value.as_ref().map(OwnedValue::value)),
            ("NOW", _) => Ok(Some(Value::DateTime(self.now))),
            ("REMOVE", _) => Ok(None),
            ("CLUSTER_TIME" | "USER_ROLES" | "SEARCH_META", _) => Err(Error::unsupported(format_args!("$${name}"))),
            _ => Err(Error::new(Code(17276), format!("the variable '{name}' is not defined"))),
        }
    }
}

/// Checks the name of a variable that a user defines.
pub fn check_variable_name(name: &str) -> Result<()> {
    if name == "CURRENT" { Ok(()) } else { check_name(name, u8::is_ascii_lowercase) }
}

/// Checks the name of a variable that is read, which may be one of the system's.
pub(super) fn check_variable_reference(name: &str) -> Result<()> {
    check_name(name, u8::is_ascii_alphabetic)
}

fn check_name(name: &str, may_start: fn(&u8) -> bool) -> Result<()> {
    let may_follow = |byte: &u8| !byte.is_ascii() || byte.is_ascii_alphanumeric() || *byte == b'_';
    let problem = match name.as_bytes() {
        [] => "is empty",
        [first, ..] if first.is_ascii() && !may_start(first) => "cannot start with this character",
        [_, rest @ ..] if !rest.iter().all(may_follow) => "may hold only letters, digits and '_'",
        _ => return Ok(()),
    };
    Err(Error::new(Code::FAILED_TO_PARSE, format!("the variable name '{name}' {problem}")))
}
