//! Checks a value against the parts of an OpenAPI schema that Ballast's CRDs use, as the API server does.

use regex::Regex;
use serde_json::{Map, Value};

/// Adds a line to `problems` for each field that does not fit. Like the API server, it drops fields that are null.
pub(crate) fn check(schema: &Value, value: &mut Value, path: &str, problems: &mut Vec<String>) {
    if let Some(problem) = wrong_type(schema, value).or_else(|| out_of_bounds(schema, value)) {
        problems.push(format!("{path}: {problem}"));
        return;
    }
    match value {
        Value::Object(fields) => check_fields(schema, fields, path, problems),
        Value::Array(items) if schema["items"].is_object() => {
            let key = schema["x-kubernetes-list-map-keys"][0].as_str();
            for index in 0..items.len() {
                check(&schema["items"], &mut items[index], &format!("{path}[{index}]"), problems);
                if let Some(key) = key.filter(|&key| items[..index].iter().any(|item| item[key] == items[index][key])) {
                    problems.push(format!("{path}[{index}].{key}: {} appears twice", items[index][key]));
                }
            }
        }
        _ => {}
    }
}

fn check_fields(schema: &Value, fields: &mut Map<String, Value>, path: &str, problems: &mut Vec<String>) {
    let path_of = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    let Some(known) = schema["properties"].as_object() else {
        if let Some(each) = schema.get("additionalProperties") {
            fields.iter_mut().for_each(|(name, value)| check(each, value, &path_of(name), problems));
        }
        return;
    };
    fields.retain(|name, value| !value.is_null() || !known.contains_key(name));
    for (name, value) in fields.iter_mut() {
        match known.get(name) {
            Some(schema) => check(schema, value, &path_of(name), problems),
            None => {
                let names: Vec<_> = known.keys().map(String::as_str).collect();
                problems.push(format!("{}: unknown field (known here: {})", path_of(name), names.join(", ")));
            }
        }
    }
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    problems
        .extend(required.filter(|&name| !fields.contains_key(name)).map(|name| format!("{}: required", path_of(name))));
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let is_integer = value.is_i64() || value.is_u64();
    let (fits, expected) = match schema["type"].as_str() {
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "a string"),
        Some("integer") => (is_integer, "an integer"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ if schema["x-kubernetes-int-or-string"] == true => {
            (value.is_i64() || value.is_string(), "an integer or a string")
        }
        _ => return None,
    };
    (!fits).then(|| format!("must be {expected}, not {:.60}", value.to_string()))
}

fn out_of_bounds(schema: &Value, value: &Value) -> Option<String> {
    let (size, min, max, verb, unit) = match value {
        Value::Number(number) => (number.as_f64()?, "minimum", "maximum", "be", ""),
        Value::String(text) => (text.chars().count() as f64, "minLength", "maxLength", "have", " character(s)"),
        Value::Array(items) => (items.len() as f64, "minItems", "maxItems", "have", " item(s)"),
        Value::Object(fields) => (fields.len() as f64, "minProperties", "maxProperties", "have", " field(s)"),
        Value::Null | Value::Bool(_) => return None,
    };
    if let Some(min) = schema[min].as_f64().filter(|&min| size < min) {
        return Some(format!("must {verb} at least {min}{unit}"));
    }
    if let Some(max) = schema[max].as_f64().filter(|&max| size > max) {
        return Some(format!("must {verb} at most {max}{unit}"));
    }
    if let Some(allowed) = schema["enum"].as_array().filter(|allowed| !allowed.contains(value)) {
        let allowed: Vec<_> = allowed.iter().filter_map(Value::as_str).collect();
        return Some(format!("must be {}, not {:.60}", allowed.join(" or "), value.to_string()));
    }
    let (pattern, text) = schema["pattern"].as_str().zip(value.as_str())?;
    let matches = Regex::new(pattern).expect("the schema's patterns are valid").is_match(text);
    (!matches).then(|| match schema["description"].as_str() {
        Some(description) => format!("{value} is not valid. {description}"),
        None => format!("{value} must match {pattern}"),
    })
}
