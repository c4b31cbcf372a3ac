//! Writes to `config.settings` and `config.collections`, by which shells steer the balancer.
//!
//! A statement is applied to the document as it reads now, and the fields that then differ become a change.

use std::sync::Arc;

use ballast_control::catalog::{Balancing, Catalog};
use ballast_control::messages::{BalancerChange, ChunkChange};
use ballast_query::{Code, Error, Filter, Result, Update, Value, Variables, compare, fields, find};
use bson::raw::cstr;
use bson::{RawArrayBuf, RawDocument, RawDocumentBuf, rawdoc};

use super::change::sharded;
use super::collection_balancing::chunk_bytes;
use crate::commands::catalog::{names, operator};
use crate::fields::{Fields, whole_number};
use crate::request::Request;
use crate::{Router, config, reply};

/// So many always fit in a reply.
const MAX_ERRORS: usize = 1000;

#[derive(Debug, PartialEq)]
enum Wish {
    Balancer(BalancerChange),
    /// Whether to balance the collection of this name.
    Collection(String, bool),
}

#[derive(Default)]
struct Effect {
    matched: i32,
    wishes: Vec<Wish>,
}

/// `command` is `insert`, `update` or `delete`. Each change can be repeated, so a retry needs no record.
pub(crate) async fn run(command: &str, mut request: Request<'_>) -> Result<RawDocumentBuf> {
    let table = names::argument(&request)?;
    let list = match (command, table) {
        ("insert", "settings") => "documents",
        ("update", "settings" | "collections") => "updates",
        ("delete", "settings") => "deletes",
        _ => return Err(Error::unsupported(format_args!("{command} on config.{table}"))),
    };
    let (statements, is_ordered) = (request.statements(list)?, request.fields.boolean("ordered")? != Some(false));
    request.retry()?;
    operator::finish(&mut request)?;
    let (mut matched, mut modified, mut errors) = (0, 0, Vec::new());
    for (index, statement) in (0..).zip(statements) {
        let catalog = request.router.host.catalog();
        let effect = match command {
            "insert" => replace_setting(&catalog, statement).map(|wishes| Effect { matched: 1, wishes }),
            "update" => update(&catalog, table, statement),
            _ => delete(&catalog, statement),
        };
        match request.router.fulfil(effect).await {
            Ok(effect) => {
                matched += effect.matched;
                modified += i32::from(!effect.wishes.is_empty());
            }
            // The driver may send the whole command again.
            Err(error) if error.code == Code::HOST_UNREACHABLE => return Err(error),
            Err(error) => errors.push(reply::joined(&rawdoc! { "index": index }, &reply::describe(&error))),
        }
        if errors.len() == if is_ordered { 1 } else { MAX_ERRORS } {
            break;
        }
    }
    let mut reply = rawdoc! { "n": matched };
    if command == "update" {
        reply.append(cstr!("nModified"), modified);
    }
    if !errors.is_empty() {
        reply.append(cstr!("writeErrors"), RawArrayBuf::from_iter(errors));
    }
    Ok(reply)
}

impl Router {
    async fn fulfil(&self, effect: Result<Effect>) -> Result<Effect> {
        let effect = effect?;
        for wish in &effect.wishes {
            match wish {
                Wish::Balancer(change) => self.change_balancer(Code::INVALID_OPTIONS, change.clone()).await?,
                Wish::Collection(name, is_balanced) => {
                    let change = ChunkChange::Configure { chunk_size: None, is_balanced: Some(*is_balanced) };
                    let plan =
                        |catalog: &Catalog| Ok(Some((sharded(catalog, &names::parse(name)?)?.id, change.clone())));
                    self.change_chunks(Code::INVALID_OPTIONS, plan).await?;
                }
            }
        }
        Ok(effect)
    }
}

fn update(catalog: &Arc<Catalog>, table: &str, statement: &RawDocument) -> Result<Effect> {
    let (mut options, variables) = (Fields::new("update.updates", statement)?, Variables::at_present());
    let filter = Filter::parse(options.required("q", Fields::document)?, &variables)?;
    let update = Update::parse_statement(options.required("u", |it, name| Ok(it.value(name)))?, None, &variables)?;
    let upserts = options.boolean("upsert")? == Some(true);
    options.unset(&["multi"])?;
    options.finish()?;
    let Some(before) = first_match(catalog, table, &filter)? else {
        return match upserts {
            true if table == "settings" => {
                Ok(Effect { matched: 1, wishes: replace_setting(catalog, &update.upsert(&filter)?)? })
            }
            true => Err(Error::unsupported("an upsert into config.collections")),
            false => Ok(Effect::default()),
        };
    };
    let wishes = update.apply_to(&before, &filter)?.map(|after| differences(&before, &after.document));
    Ok(Effect { matched: 1, wishes: wishes.transpose()?.unwrap_or_default() })
}

/// A setting returns to its default.
fn delete(catalog: &Arc<Catalog>, statement: &RawDocument) -> Result<Effect> {
    let mut options = Fields::new("delete.deletes", statement)?;
    let filter = Filter::parse(options.required("q", Fields::document)?, &Variables::at_present())?;
    let is_single = options.required("limit", Fields::integer)? != 0;
    options.finish()?;
    let mut effect = Effect::default();
    for setting in config::documents(catalog, "settings", &filter)? {
        if filter.matches(&setting)? && !(is_single && effect.matched == 1) {
            effect.matched += 1;
            effect.wishes.extend(differences(&setting, &rawdoc! { "_id": id_of(&setting) })?);
        }
    }
    Ok(effect)
}

fn first_match(catalog: &Arc<Catalog>, table: &str, filter: &Filter) -> Result<Option<RawDocumentBuf>> {
    for document in config::documents(catalog, table, filter)? {
        if filter.matches(&document)? {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

/// Every setting always has a document, so a new one takes its place.
fn replace_setting(catalog: &Catalog, setting: &RawDocument) -> Result<Vec<Wish>> {
    let id = id_of(setting);
    match config::settings(catalog).iter().find(|known| id_of(known) == id) {
        Some(known) => differences(known, setting),
        None => Err(Error::unsupported(format_args!("the setting '{id}'"))),
    }
}

fn id_of(document: &RawDocument) -> &str {
    document.get_str("_id").unwrap_or_default()
}

fn differences(before: &RawDocument, after: &RawDocument) -> Result<Vec<Wish>> {
    let is_changed = |name: &str, new| find(before, name).is_none_or(|old| compare(old.value(), new).is_ne());
    let set = fields(after).filter(|it| is_changed(it.name(), it.value())).map(|it| (it.name(), Some(it.value())));
    // Two fields say whether the balancer runs, and the default holds only without both.
    let is_said = |name: &str| match name {
        "mode" | "stopped" => find(after, "mode").or(find(after, "stopped")).is_some(),
        _ => find(after, name).is_some(),
    };
    let unset = fields(before).filter(|it| !is_said(it.name())).map(|it| (it.name(), None));
    let mut wishes: Vec<_> = unset
        .chain(set)
        .filter_map(|(name, value)| wish(id_of(before), name, value).transpose())
        .collect::<Result<_>>()?;
    wishes.dedup();
    Ok(wishes)
}

/// What it means to set a field of the document with this id, or to remove it.
fn wish(id: &str, field: &str, value: Option<Value<'_>>) -> Result<Option<Wish>> {
    let change = match (id, field, value) {
        ("balancer", "stopped", None | Some(Value::Boolean(false)))
        | ("balancer", "mode", None | Some(Value::String("full"))) => BalancerChange::Start,
        ("balancer", "stopped", Some(Value::Boolean(true))) | ("balancer", "mode", Some(Value::String("off"))) => {
            BalancerChange::Stop
        }
        ("chunksize", "value", None) => BalancerChange::ChunkSize(Balancing::DEFAULT.chunk_size),
        ("chunksize", "value", Some(size)) => BalancerChange::ChunkSize(chunk_bytes(whole_number(size).unwrap_or(0))?),
        ("autosplit" | "automerge", "enabled", None) => return Ok(None),
        ("automerge", "enabled", _) => return Err(Error::unsupported("automerge apart from the balancer")),
        (_, "noBalance", None | Some(Value::Boolean(_))) if id.contains('.') => {
            return Ok(Some(Wish::Collection(id.to_owned(), value != Some(Value::Boolean(true)))));
        }
        _ => return Err(Error::unsupported(format_args!("this change to the field '{field}' of '{id}'"))),
    };
    Ok(Some(Wish::Balancer(change)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_that_stops_the_balancer_never_starts_it_and_can_be_repeated() {
        let running = rawdoc! { "_id": "balancer", "mode": "full", "stopped": false };
        let stopped = rawdoc! { "_id": "balancer", "mode": "off", "stopped": true };
        for stop in [rawdoc! { "_id": "balancer", "stopped": true }, rawdoc! { "_id": "balancer", "mode": "off" }] {
            assert_eq!(differences(&running, &stop), Ok(vec![Wish::Balancer(BalancerChange::Stop)]));
            assert_eq!(differences(&stopped, &stop), Ok(Vec::new()));
        }
        let default = rawdoc! { "_id": "balancer" };
        assert_eq!(differences(&stopped, &default), Ok(vec![Wish::Balancer(BalancerChange::Start)]));
    }

    #[test]
    fn a_field_that_steers_nothing_is_refused_by_name() {
        let setting = rawdoc! { "_id": "balancer", "stopped": true, "activeWindow": { "start": "01:00" } };
        assert!(replace_setting(&Catalog::default(), &setting).unwrap_err().message.contains("activeWindow"));
    }
}
