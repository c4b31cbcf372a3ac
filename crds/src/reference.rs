//! Writes the manual's reference of all fields from the schemas, and checks that the stored page is that one.

use serde_json::{Value, json};

use crate::Kind;
use crate::tests::{UPDATE_COMMAND, assert_generated};

#[test]
fn the_manual_holds_the_generated_reference() {
    let mut page = format!(
        "# Resource reference\n\nGenerated from the types in `crds/src` by `{UPDATE_COMMAND}`. \
         All kinds are namespaced, in `ballast.dev/v1alpha1`.\n[Resources](resources.md) says how they behave.\n"
    );
    Kind::ALL.into_iter().for_each(|kind| page += &section(kind));
    assert_generated("docs/reference.md", &page);
}

fn section(kind: Kind) -> String {
    let schema = json!(kind.definition().spec.versions[0].schema)["openAPIV3Schema"].take();
    let mut text = format!(
        "\n## {kind}\n\n{}\n\n| field of `spec` | type | meaning |\n| --- | --- | --- |\n",
        prose(&schema["description"])
    );
    let mut rules = messages(&schema, "");
    describe(&schema["properties"]["spec"], "", &mut text, &mut rules, &mut Vec::new());
    text + "\nRefused when applied:\n\n" + &rules
}

/// `seen` has the objects whose fields are already listed.
fn describe<'a>(
    schema: &'a Value,
    path: &str,
    rows: &mut String,
    rules: &mut String,
    seen: &mut Vec<(&'a Value, String)>,
) {
    *rules += &messages(schema, path);
    // Kubernetes' own types have no descriptions here, and their own reference.
    let fields = schema["properties"].as_object().into_iter().flatten().filter(|(_, it)| it["description"].is_string());
    let mut fields: Vec<_> = fields.collect();
    fields.sort_by_key(|&(_, field)| !field["properties"].is_null() || !field["items"]["properties"].is_null());
    for (name, field) in fields {
        let is_required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let is_list = field["type"] == "array";
        let (inner, path) =
            if is_list { (&field["items"], format!("{path}{name}[]")) } else { (field, format!("{path}{name}")) };
        let twin = seen.iter().find(|(fields, _)| **fields == inner["properties"]).map(|(_, path)| path.clone());
        let mut facts = vec![twin.as_ref().map_or_else(|| type_of(inner), |twin| format!("as `{twin}`"))];
        facts.extend(bounds(field));
        facts.extend(is_required.then(|| "required".to_owned()));
        facts.extend(field.get("default").map(|value| format!("default `{value}`")));
        *rows += &format!("| `{path}` | {} | {} |\n", facts.join(", "), prose(&field["description"]));
        if twin.is_none() {
            seen.extend(inner.get("properties").map(|fields| (fields, path.clone())));
            describe(inner, &format!("{path}."), rows, rules, seen);
        }
    }
}

fn type_of(schema: &Value) -> String {
    match (schema["enum"].as_array(), schema["type"].as_str()) {
        (Some(all), _) => {
            all.iter().filter_map(Value::as_str).map(|it| format!("`{it}`")).collect::<Vec<_>>().join(" or ")
        }
        (None, Some("object")) if schema["properties"].is_null() => "map".to_owned(),
        (None, name) => name.unwrap_or("quantity").to_owned(),
    }
}

fn bounds(schema: &Value) -> Option<String> {
    let number = |key: &str| schema[key].as_f64();
    let most = number("maxItems").or(number("maxProperties")).map(|most| format!("up to {most}"));
    let most = most.or(number("maxLength").map(|most| format!("up to {most} characters")));
    number("minimum").zip(number("maximum")).map(|(least, most)| format!("{least} to {most}")).or(most)
}

fn messages(schema: &Value, path: &str) -> String {
    let place = path.strip_suffix('.').map(|path| format!("`{path}`: ")).unwrap_or_default();
    let rules = schema["x-kubernetes-validations"].as_array().into_iter().flatten();
    rules.map(|rule| format!("- {place}{}\n", prose(&rule["message"]))).collect()
}

fn prose(text: &Value) -> String {
    let escape = |text: String, sign: char| text.replace(sign, &format!("\\{sign}"));
    "|*<$_".chars().fold(text.as_str().unwrap_or_default().replace('\n', " "), escape)
}
