//! Says which rules of a schema a value breaks.

use bson::RawDocument;

use super::{Check, Counted, Dependency, Rule, Schema, accepting, exists, first_refused, first_repeated};
use crate::expression::type_name;
use crate::filter::report::Report;
use crate::filter::types::TypeSet;
use crate::path::Path;
use crate::{Value, fields};

impl Schema {
    /// Lists the broken rules under `name`, after the schema's title and description.
    pub(in crate::filter) fn explain(&self, name: &str, value: Value<'_>, report: &mut Report) {
        self.annotate(report);
        self.list_broken(name, value, report);
    }

    fn annotate(&self, report: &mut Report) {
        self.notes.iter().for_each(|(name, text)| report.text(name, text));
    }

    fn list_broken(&self, name: &str, value: Value<'_>, report: &mut Report) {
        // Where the one allowed type is not met, the rules for the value's own type are beside the point.
        let has_other_type = self.rules.iter().any(|rule| match rule.check {
            Check::Type(types) if TypeSet::NUMBERS.includes(types) => !TypeSet::NUMBERS.contains(value.kind()),
            Check::Type(types) => types.iter().count() == 1 && !types.contains(value.kind()),
            _ => false,
        });
        let rules = self.rules.iter().filter(|rule| !has_other_type || rule.check.is_for_all_types());
        let broken = rules.filter(|rule| rule.check.accepts(value) != Ok(true));
        report.list(name, broken, |report, rule| rule.explain(value, report));
    }

    fn refuses(&self, value: Value<'_>) -> bool {
        self.accepts(value) != Ok(true)
    }
}

impl Rule {
    fn explain(&self, value: Value<'_>, report: &mut Report) {
        report.text("operatorName", self.keyword);
        if let Some(specified) = &self.specified {
            report.value("specifiedAs", specified.value());
        }
        match (&self.check, value) {
            (Check::AllOf(schemas) | Check::AnyOf(schemas) | Check::OneOf(schemas), _) => {
                self.explain_choice(schemas, value, report);
            }
            (Check::Not(_), _) => report.text("reason", "child expression matched"),
            (Check::Items(..) | Check::Tuple(_), Value::Array(array)) => self.explain_items(array, report),
            (Check::Type(_) | Check::Enum(_), _) => self.check.explain_value(value, report),
            (check, Value::Document(document)) => check.explain_document(document, report),
            (check, _) => check.explain_value(value, report),
        }
    }

    fn explain_choice(&self, schemas: &[Schema], value: Value<'_>, report: &mut Report) {
        let accepting = accepting(schemas, value).unwrap_or_default();
        if self.keyword == "oneOf" && !accepting.is_empty() {
            report.text("reason", "more than one subschema matched");
            return report.values("matchingSchemaIndexes", accepting.into_iter().map(Value::Int32));
        }
        let refusing = (0..).zip(schemas).filter(|(index, _)| accepting.binary_search(index).is_err());
        report.list("schemasNotSatisfied", refusing, |report, (index, schema)| {
            report.value("index", Value::Int32(index));
            schema.explain("details", value, report);
        });
    }

    fn explain_items(&self, array: &RawDocument, report: &mut Report) {
        let items = (0..).zip(fields(array).map(|item| item.value()));
        let explain = |report: &mut Report, ((index, item), schema): ((i32, Value<'_>), &Schema)| {
            let is_tuple = matches!(self.check, Check::Tuple(_));
            report.value("itemIndex", if is_tuple { Value::Int64(index.into()) } else { Value::Int32(index) });
            schema.list_broken("details", item, report);
        };
        match &self.check {
            Check::Tuple(schemas) => {
                report.list("details", items.zip(schemas).filter(|((_, item), schema)| schema.refuses(*item)), explain);
            }
            Check::Items(first, None) => {
                report.text("reason", "found additional items");
                report.values("additionalItems", items.skip(*first).map(|(_, item)| item));
            }
            Check::Items(first, Some(schema)) => {
                let item = if self.keyword == "items" { "item" } else { "additional item" };
                schema.annotate(report);
                report.text("reason", &format!("At least one {item} did not match the sub-schema"));
                if let Some(refused) = items.skip(*first).find(|(_, item)| schema.refuses(*item)) {
                    explain(report, (refused, schema));
                }
            }
            _ => {}
        }
    }
}

impl Check {
    fn is_for_all_types(&self) -> bool {
        use Check::{AllOf, AnyOf, Enum, Not, OneOf, Type};
        matches!(self, Type(_) | Enum(_) | AllOf(_) | AnyOf(_) | OneOf(_) | Not(_))
    }

    fn explain_value(&self, value: Value<'_>, report: &mut Report) {
        let (reason, more) = match self {
            Check::Type(_) => ("type did not match", Some(("consideredType", Value::String(type_name(value.kind()))))),
            Check::Enum(_) => ("value was not found in enum", None),
            Check::Pattern(_) => ("regular expression did not match", None),
            Check::Count(Counted::Items, ..) => {
                let count = Counted::Items.of(value).map(|count| ("numberOfItems", Value::Int32(count)));
                ("array did not match specified length", count)
            }
            Check::Count(..) => ("specified string length was not satisfied", None),
            Check::MultipleOf(_) => ("considered value is not a multiple of the specified value", None),
            Check::UniqueItems => {
                let repeated = value.as_array().and_then(first_repeated);
                ("found a duplicate item", repeated.map(|item| ("duplicatedValue", item)))
            }
            _ => ("comparison failed", None),
        };
        report.text("reason", reason);
        report.value("consideredValue", value);
        more.into_iter().for_each(|(name, value)| report.value(name, value));
    }

    fn explain_document(&self, document: &RawDocument, report: &mut Report) {
        let value = Value::Document(document);
        match self {
            Check::Properties(properties) => {
                let refused = properties
                    .iter()
                    .filter_map(|(path, schema)| Some((path, schema, schema.refused_at(value, path).ok()??)));
                report.list("propertiesNotSatisfied", refused, |report, (path, schema, value)| {
                    report.text("propertyName", &path.join("."));
                    schema.explain("details", value, report);
                });
            }
            Check::PatternProperties(patterns) => {
                let refused = patterns
                    .iter()
                    .filter_map(|(regex, schema)| Some((regex, schema, first_refused(document, regex, schema).ok()??)));
                report.list("details", refused, |report, (regex, schema, field)| {
                    report.text("propertyName", field.name());
                    schema.annotate(report);
                    report.text("regexMatched", regex.pattern());
                    schema.list_broken("details", field.value(), report);
                });
            }
            Check::AdditionalProperties(known, schema) => {
                let mut others = fields(document).filter(|field| known.has(field) != Ok(true));
                let Some(schema) = schema else {
                    return report.values("additionalProperties", others.map(|field| Value::String(field.name())));
                };
                schema.annotate(report);
                report.text("reason", "at least one additional property did not match the subschema");
                if let Some(field) = others.find(|field| schema.refuses(field.value())) {
                    report.text("failingProperty", field.name());
                    schema.list_broken("details", field.value(), report);
                }
            }
            Check::Required(paths) => list_missing(paths, value, report),
            Check::Dependencies(dependencies) => {
                let unmet =
                    dependencies.iter().filter(|(path, rule)| exists(value, path) && rule.is_met(value) != Ok(true));
                report.list("failingDependencies", unmet, |report, (path, dependency)| {
                    report.text("conditionalProperty", &path.join("."));
                    match dependency {
                        Dependency::Properties(paths) => list_missing(paths, value, report),
                        Dependency::Schema(schema) => schema.list_broken("details", value, report),
                    }
                });
            }
            _ => {
                report.text("reason", "specified number of properties was not satisfied");
                report.value("numberOfProperties", Value::Int32(fields(document).count() as i32));
            }
        }
    }
}

fn list_missing(paths: &[Path], document: Value<'_>, report: &mut Report) {
    let missing: Vec<_> = paths.iter().filter(|path| !exists(document, path)).map(|path| path.join(".")).collect();
    report.values("missingProperties", missing.iter().map(|name| Value::String(name)));
}
