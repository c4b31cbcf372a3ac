//! `findAndModify`. What would be a write error of `update` fails the whole command.

use ballast_query::{Code, Error, Filter, Projection, Result, document, fields};
use ballast_shard::{Change, Image, Upsert};
use bson::raw::cstr;
use bson::{RawBson, RawDocument, RawDocumentBuf, rawdoc};
use bytes::Bytes;

use super::statement::{Reader, namespace};
use crate::fields::Fields;
use crate::reply::Refusal;
use crate::request::Request;
use crate::writes::Options;

pub(crate) async fn run(mut request: Request<'_>) -> Result<RawDocumentBuf, Refusal> {
    // Unlike the other writes, it gives InvalidNamespace for a name that is no string.
    let namespace = request.namespace().and_then(|_| namespace(&request))?;
    let reader = Reader::new(&mut request)?;
    let spec = request.fields.document("fields")?.filter(|spec| !spec.is_empty());
    let change = parse(&reader, &mut request.fields)?;
    let options = Options::take(&mut request, true)?;
    let projection = spec.map(|spec| projection(&reader, spec, &change)).transpose()?;
    let removes = change.update.is_none();
    let tally = request.router.run_command(&namespace, &[reader.operation(change, None)], &options).await?;
    let effect = tally.effects().next().map(|(_, effect)| effect.clone()).unwrap_or_default();
    if let Some(error) = effect.error {
        return Err((*error).into());
    }
    let mut summary = rawdoc! { "n": effect.count() as i32 };
    // MongoDB's router adds the field when no shard had a document to remove.
    if !removes || (effect.matched == 0 && tally.had_keyless) {
        summary.append(cstr!("updatedExisting"), effect.matched > 0);
    }
    effect.upserted_id().into_iter().for_each(|id| summary.append(cstr!("upserted"), id));
    let value = match (tally.image.as_deref().map(document).transpose()?, projection) {
        (None, _) => RawBson::Null,
        (Some(image), None) => image.to_owned().into(),
        (Some(image), Some((projection, filter))) => projection.apply(image, &filter)?.into(),
    };
    Ok(tally.with_concern_error(rawdoc! { "lastErrorObject": summary, "value": value }))
}

fn parse(reader: &Reader<'_>, fields: &mut Fields<'_>) -> Result<Change> {
    let everything = || Bytes::from(RawDocumentBuf::new().into_bytes());
    let filter = fields.document("query")?.map_or_else(everything, |filter| reader.share(filter));
    let selection = reader.sorted_selection(filter, fields)?;
    let update = reader.modification(fields, "update")?;
    let mut flag = |name| fields.flag(name).map(|flag| flag == Some(true));
    let (removes, returns_new, upserts) = (flag("remove")?, flag("new")?, flag("upsert")?);
    let fault = match &update {
        None if !removes => Some("findAndModify needs either an update or remove: true"),
        None if returns_new || upserts || fields.array("arrayFilters")?.is_some() => {
            Some("remove: true cannot go with new, upsert or arrayFilters")
        }
        Some(_) if removes => Some("findAndModify cannot have both an update and remove: true"),
        Some(update) if update.is_pipeline && update.array_filters.is_some() => {
            Some("an update with a pipeline cannot have arrayFilters")
        }
        _ => None,
    };
    if let Some(fault) = fault {
        return Err(Error::new(Code::FAILED_TO_PARSE, fault));
    }
    let upsert = if upserts { Upsert::FromFilter } else { Upsert::Nothing };
    let image = Some(if returns_new { Image::New } else { Image::Old });
    Ok(Change { selection, update, upsert, image, ..Change::default() })
}

fn projection(reader: &Reader<'_>, spec: &RawDocument, change: &Change) -> Result<(Projection, Filter)> {
    let filter = Filter::parse(document(&change.selection.filter)?, &reader.variables)?;
    let projection = Projection::for_find(spec, &reader.variables)?;
    if change.image == Some(Image::New) && fields(spec).any(|field| field.name().ends_with(".$")) {
        return Err(Error::new(Code::BAD_VALUE, "a positional projection cannot go with new: true"));
    }
    Ok((projection, filter))
}
