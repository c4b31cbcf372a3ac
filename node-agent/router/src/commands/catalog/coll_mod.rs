//! `collMod`: validators, views, and an index's `expireAfterSeconds` and `hidden`.

use ballast_control::catalog::{Catalog, Collection};
use ballast_control::messages::Revision;
use ballast_query::index::IndexSpec;
use ballast_query::number::Number;
use ballast_query::{Code, Error, Result, Value, document};
use bson::raw::cstr;
use bson::{RawDocument, RawDocumentBuf};

use super::options::{Options, first_set, invalid};
use super::{indexes, names, operator, views};
use crate::fields::Fields;
use crate::request::Request;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let (namespace, fields) = (names::subject(&request)?, &mut request.fields);
    let (asked, index) = (Options::take(fields)?, fields.document("index")?.map(IndexChange::parse).transpose()?);
    let (source, stages) = (fields.string("viewOn")?, fields.array("pipeline")?);
    if let Some(option) = first_set(fields, &["cappedSize", "cappedMax", "timeseries"]) {
        return Err(invalid(format!("'{option}' is for capped and time-series collections, which are not supported")));
    }
    fields.unset(&["dryRun"])?;
    operator::finish(&mut request)?;
    let plan = |catalog: &Catalog| {
        let collection = catalog.collection(&namespace).ok_or_else(|| names::not_found(&namespace))?;
        let options = match views::view_of(collection) {
            Some(_) if asked != Options::default() || index.is_some() => {
                return Err(invalid("only viewOn and pipeline can be changed in a view"));
            }
            Some(old) => {
                views::define(&request, catalog, &namespace, source.unwrap_or(old.0), stages.unwrap_or(old.1))?
            }
            None if source.is_some() || stages.is_some() => return Err(invalid("only a view has viewOn and pipeline")),
            None => merged(Options::stored(collection)?, asked).encode(),
        };
        let mut reply = RawDocumentBuf::new();
        let index = index.as_ref().map(|index| index.apply(collection, &mut reply)).transpose()?.flatten();
        let is_new = options != collection.options || index.is_some();
        Ok((reply, is_new.then(|| operator::revise(collection, Revision::Modify { options, index }))))
    };
    Ok(request.router.propose(plan).await?.0)
}

/// MongoDB spells out both defaults once any of the three is changed.
fn merged<'a>(old: Options<'a>, asked: Options<'a>) -> Options<'a> {
    if asked == Options::default() {
        return old;
    }
    Options {
        validator: asked.validator.or(old.validator),
        level: asked.level.or(old.level).or(Some("strict")),
        action: asked.action.or(old.action).or(Some("error")),
        ..old
    }
}

struct IndexChange<'a> {
    /// A name or a key pattern.
    which: Value<'a>,
    seconds: Option<i32>,
    hidden: Option<bool>,
}

impl<'a> IndexChange<'a> {
    fn parse(document: &'a RawDocument) -> Result<Self> {
        let mut fields = Fields::new("collMod.index", document)?;
        let (name, pattern) = (fields.string("name")?, fields.document("keyPattern")?);
        let mismatch = || Error::new(Code::TYPE_MISMATCH, "expireAfterSeconds must be a number");
        let seconds = fields.value("expireAfterSeconds").map(|value| Number::of(value).ok_or_else(mismatch));
        let seconds = seconds.transpose()?.map(|seconds| seconds.to_f64() as i32);
        let hidden = fields.flag("hidden")?;
        if let Some(option) = first_set(&mut fields, &["unique", "prepareUnique", "forceNonUnique"]) {
            return Err(Error::unsupported(format_args!("changing whether an index is unique ({option})")));
        }
        fields.finish()?;
        let which = name.map(Value::String).xor(pattern.map(Value::Document));
        let which = which.ok_or_else(|| invalid("'index' needs either a name or a keyPattern"))?;
        match (seconds, hidden) {
            (None, None) => Err(invalid("'index' needs expireAfterSeconds or hidden")),
            (Some(..0), _) => Err(invalid("expireAfterSeconds cannot be negative")),
            _ => Ok(Self { which, seconds, hidden }),
        }
    }

    /// The index's id and its new spec, if that differs.
    fn apply(&self, collection: &Collection, reply: &mut RawDocumentBuf) -> Result<Option<(u32, Vec<u8>)>> {
        let index = indexes::find(collection, self.which)?.ok_or_else(|| match self.seconds {
            Some(_) => invalid("the index _id_ cannot expire documents"),
            None => Error::new(Code::BAD_VALUE, "the index _id_ cannot be hidden"),
        })?;
        let mut spec = IndexSpec::parse(document(&index.spec)?)?;
        if let Some(seconds) = self.seconds {
            if let Some(old) = spec.expire_after_seconds() {
                reply.append(cstr!("expireAfterSeconds_old"), i64::from(old));
            }
            reply.append(cstr!("expireAfterSeconds_new"), i64::from(seconds));
            spec = spec
                .with_option("expireAfterSeconds", Value::Int32(seconds))
                .map_err(|error| invalid(error.message))?;
        }
        if let Some(hidden) = self.hidden.filter(|&hidden| hidden != spec.is_hidden()) {
            if hidden && indexes::are_indispensable(collection, &[index.id]) {
                return Err(invalid("the last index that supports the shard key cannot be hidden"));
            }
            reply.append(cstr!("hidden_old"), !hidden);
            reply.append(cstr!("hidden_new"), hidden);
            spec = spec.with_option("hidden", Value::Boolean(hidden))?;
        }
        Ok(Some((index.id, spec.document().as_bytes().to_vec())).filter(|(_, spec)| *spec != index.spec))
    }
}
