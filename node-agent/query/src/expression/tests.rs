//! What recorded cases cannot reach: Ballast's own limits, and what an expression tells a planner.

use bson::{Bson, RawDocumentBuf, bson, doc, rawdoc};

use super::*;
use crate::{Code, OwnedValue, find};

fn parse_with(spec: Bson, variables: &Variables) -> Result<Expression> {
    let holder = RawDocumentBuf::try_from(&doc! { "spec": spec }).unwrap();
    Expression::parse(find(&holder, "spec").unwrap().value(), variables)
}

fn parse(spec: Bson) -> Expression {
    parse_with(spec, &Variables::default()).unwrap()
}

fn run(spec: Bson, root: &RawDocument) -> Result<Option<OwnedValue>> {
    Ok(parse_with(spec, &Variables::default())?.evaluate(root)?.into_owned())
}

#[test]
fn computed_values_are_limited_in_size() {
    let root = rawdoc! { "s": "x".repeat(1 << 20), "n": 200 };
    let many = bson!({ "$range": [0, "$n"] });
    let doubled = bson!({ "$concat": ["$s", "$s"] });
    let variables: bson::Document = (0..200).map(|index| (format!("v{index}"), doubled.clone())).collect();
    for spec in [
        bson!({ "$range": [0, i32::MAX] }),
        bson!(vec!["$s"; 200]),
        bson!({ "$concat": vec!["$s"; 200] }),
        bson!({ "$map": { "input": &many, "in": "$s" } }),
        bson!({ "$reduce": { "input": &many, "initialValue": "$s", "in": { "$concat": ["$$value", "$$value"] } } }),
        bson!({ "$replaceAll": { "input": "x".repeat(200), "find": "x", "replacement": "$s" } }),
        bson!({ "$let": { "vars": variables, "in": 1 } }),
    ] {
        assert_eq!(run(spec.clone(), &root).unwrap_err().code, Code::EXCEEDED_MEMORY_LIMIT, "{spec}");
    }
}

#[test]
fn a_variable_cannot_be_copied_into_an_expression_without_end() {
    let mut variables = Variables::default();
    variables.bind("large", Some("x".repeat(1 << 20).into()));
    let error = parse_with(bson!({ "$max": vec!["$$large"; 200] }), &variables).unwrap_err();
    assert_eq!(error.code, Code::EXCEEDED_MEMORY_LIMIT);
}

#[test]
fn the_expressions_of_a_command_share_a_limit_on_what_they_compute_ahead() {
    let (variables, root) = (Variables::default(), rawdoc! {});
    let spec = bson!({ "$replaceAll": { "input": "x".repeat(1000), "find": "x", "replacement": "y".repeat(5000) } });
    let expressions: Vec<_> = (0..20).map(|_| parse_with(spec.clone(), &variables.clone()).unwrap()).collect();
    assert_eq!(expressions.iter().filter(|expression| expression.constant().is_some()).count(), 4);
    assert_eq!(Some(expressions[19].evaluate(&root).unwrap().value()), expressions[0].constant());
}

#[test]
fn a_union_takes_very_many_arrays() {
    let arrays: Vec<_> = (0..60_000).map(|number| bson!([number / 2])).collect();
    let size = run(bson!({ "$size": { "$setUnion": arrays } }), &rawdoc! {}).unwrap();
    assert_eq!(size, Some(Value::Int32(30_000).into()));
}

#[test]
fn computed_values_are_limited_in_depth() {
    let wrapped = |times: i32, step: &Bson| {
        run(bson!({ "$reduce": { "input": { "$range": [0, times] }, "initialValue": 1, "in": step } }), &rawdoc! {})
    };
    for step in [bson!(["$$value"]), bson!({ "a": "$$value" })] {
        assert!(wrapped(200, &step).is_ok());
        assert_eq!(wrapped(201, &step).unwrap_err().code, Code::OVERFLOW);
    }
}

#[test]
fn loops_within_loops_are_limited() {
    let root = rawdoc! { "a": (0..2000).collect::<bson::RawArrayBuf>() };
    let spec = (0..3).fold(bson!(1), |inner, _| bson!({ "$map": { "input": "$a", "in": inner } }));
    assert_eq!(run(spec, &root).unwrap_err().code, Code::EXCEEDED_TIME_LIMIT);
}

#[test]
fn the_deepest_expressions_fit_a_small_stack() {
    let root = rawdoc! { "a": 1 };
    for name in "a $abs $round $add $sum $max $year $toString $concat $setUnion $mergeObjects $arrayToObject $getField"
        .split(' ')
    {
        let mut spec = crate::Writer::with_capacity(0);
        let starts: Vec<_> = (1..200).map(|_| spec.open(bson::spec::ElementType::EmbeddedDocument, name)).collect();
        spec.value(name, Value::String("$none"));
        starts.into_iter().rev().for_each(|start| spec.close(start));
        let (spec, root) = (spec.finish(), root.clone());
        let work = move || {
            let expression = Expression::parse(Value::Document(&spec), &Variables::default()).unwrap();
            expression.clone().evaluate(&root).is_ok()
        };
        let succeeded =
            std::thread::Builder::new().name(name.into()).stack_size(1 << 20).spawn(work).unwrap().join().unwrap();
        assert_eq!(succeeded, name != "$getField", "{name}");
    }
}

#[test]
fn constants_are_folded_unless_they_are_random() {
    let variables = Variables { now: 5, ..Variables::default() };
    let later = parse_with(bson!({ "$add": ["$$NOW", { "$multiply": [2, 3] }] }), &variables).unwrap();
    assert_eq!(later.constant(), Some(Some(Value::DateTime(11))));

    let random = parse(bson!({ "$add": [1, { "$rand": {} }] }));
    assert!(random.constant().is_none());
    let root = rawdoc! {};
    let [first, second] = [(); 2].map(|()| random.evaluate(&root).unwrap().number().unwrap().to_f64());
    assert!(first != second && (1.0..=2.0).contains(&first));
}

#[test]
fn comparisons_have_their_path_on_the_left() {
    let either = bson!({ "$or": [{ "$eq": ["$c", 1] }, "$d"] });
    let expression = parse(bson!({ "$and": [{ "$lt": [5, "$a.b"] }, { "$eq": ["$a", "$b"] }, either] }));
    assert_eq!(expression.comparisons(), [("a.b", Comparison::Gt, Value::Int32(5))]);
}

#[test]
fn dependencies_are_the_top_level_fields_read() {
    for (spec, expected) in [
        (bson!(["$a.b", "$$ROOT.c"]), Some("a c")),
        (bson!({ "$map": { "input": "$a", "in": ["$$this.x", "$b"] } }), Some("a b")),
        (bson!({ "$let": { "vars": { "CURRENT": "$a" }, "in": "$b" } }), Some("a")),
        (bson!({ "$bsonSize": "$$ROOT" }), None),
        (bson!({ "$getField": "a" }), None),
    ] {
        let mut names = BTreeSet::new();
        let is_partial = parse(spec.clone()).dependencies(&mut names);
        assert_eq!(is_partial.then(|| Vec::from_iter(names).join(" ")).as_deref(), expected, "{spec}");
    }
}

#[test]
fn an_unknown_variable_is_defined_but_not_constant() {
    let variables = Variables::default().with_unknown(&rawdoc! { "x": "$a" }).unwrap();
    assert!(parse_with(bson!({ "$size": "$$x" }), &variables).unwrap().constant().is_none());
}

#[test]
fn javascript_and_metadata_are_refused_by_name() {
    for name in ["$function", "$accumulator", "$meta"] {
        let error = parse_with(bson!({ name: {} }), &Variables::default()).unwrap_err();
        assert!(error.code == Code::NOT_IMPLEMENTED && error.message.contains(name), "{error}");
    }
}
