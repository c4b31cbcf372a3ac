//! `$fill`, which is shorthand for `$setWindowFields` and `$addFields`.

use bson::RawDocumentBuf;
use bson::spec::ElementType;

use crate::pipeline::arguments::{
    Argument, FAILED_TO_PARSE, MISSING, Options, UNKNOWN, WRONG_TYPE, ensure, fail, field_path,
};
use crate::pipeline::single;
use crate::{ArrayWriter, Field, Result, Value, Writer, fields};

pub(crate) fn expand(stage: &Field<'_>) -> Result<Vec<RawDocumentBuf>> {
    let known = ["output", "sortBy", "partitionBy", "partitionByFields"];
    let options = Options::of(stage, &known, (FAILED_TO_PARSE, UNKNOWN))?;
    let outputs = options.require("output", MISSING)?.to_document(WRONG_TYPE)?;
    let mut windows = ordering(options)?;
    ensure!(!outputs.is_empty(), 6050203, "$fill needs at least one output");
    let (mut methods, mut values) = (Writer::with_capacity(64), Writer::with_capacity(64));
    for output in fields(outputs) {
        let (name, how) = (output.name(), Options::of(&output, &["value", "method"], (6050200, UNKNOWN))?);
        field_path(name)?;
        let current = format!("${name}");
        match (how.get("value"), how.given("method").map(|method| method.to_text(WRONG_TYPE)).transpose()?) {
            (Some(_), Some(_)) => fail!(6050201, "'{name}' cannot have both a value and a method"),
            (Some(value), None) => {
                let choices = ArrayWriter::from_iter([Value::String(&current), value.value()]).finish();
                values.value(name, Value::Document(&single("$ifNull", choices.value())));
            }
            (None, Some(method @ ("locf" | "linear"))) => {
                let function = if method == "locf" { "$locf" } else { "$linearFill" };
                methods.value(name, Value::Document(&single(function, Value::String(&current))));
            }
            (None, Some(method)) => fail!(6050202, "$fill has no method '{method}'"),
            (None, None) => {}
        }
    }
    let (methods, mut stages) = (methods.finish(), Vec::new());
    if !methods.is_empty() {
        windows.value("output", Value::Document(&methods));
        stages.push(single("$setWindowFields", Value::Document(&windows.finish())));
    }
    stages.push(single("$addFields", Value::Document(&values.finish())));
    Ok(stages)
}

/// The `sortBy` and `partitionBy` of the windows.
fn ordering(options: Options<'_>) -> Result<Writer> {
    let mut out = Writer::with_capacity(128);
    if let Some(sort) = options.given("sortBy") {
        out.value("sortBy", Value::Document(sort.to_document(WRONG_TYPE)?));
    }
    match (options.given("partitionBy"), options.given("partitionByFields")) {
        (Some(_), Some(_)) => fail!(6050204, "$fill cannot have both partitionBy and partitionByFields"),
        (Some(partition), None) => {
            let is_valid = matches!(partition.value(), Value::String(_) | Value::Document(_));
            ensure!(is_valid, WRONG_TYPE, "partitionBy must be a string or a document");
            out.copy(&partition);
        }
        (None, Some(names)) => {
            let start = out.open(ElementType::EmbeddedDocument, "partitionBy");
            for name in fields(names.to_array(WRONG_TYPE)?) {
                out.value(name.name(), Value::String(&format!("${}", name.to_path(WRONG_TYPE)?.join("."))));
            }
            out.close(start);
        }
        (None, None) => {}
    }
    Ok(out)
}
