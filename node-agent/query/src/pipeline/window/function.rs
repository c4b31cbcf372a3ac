//! The window functions, as parsed.

use std::collections::BTreeSet;

use super::frame::Frame;
use crate::expression::{Expression, TimeUnit};
use crate::number::Number;
use crate::pipeline::arguments::{Argument, FAILED_TO_PARSE, Options, constant, ensure, fail};
use crate::pipeline::empty_document;
use crate::pipeline::group::Accumulator;
use crate::{Code, Error, Field, OwnedValue, Result, Sort, Value, Variables, fields, find};

#[derive(Debug)]
pub(super) enum Function {
    Rank,
    DenseRank,
    DocumentNumber,
    Accumulate(Accumulator, Frame),
    Of(Expression, Method),
}

/// What a function does with its input.
#[derive(Debug)]
pub(super) enum Method {
    Shift {
        by: i64,
        default: OwnedValue,
    },
    CarryForward,
    LinearFill,
    /// With the weight of the newest value.
    MovingAverage(Number),
    Covariance {
        of_sample: bool,
        frame: Frame,
    },
    /// A unit is given in milliseconds.
    Derivative {
        unit: Option<i64>,
        frame: Frame,
    },
    Integral {
        unit: Option<i64>,
        frame: Frame,
    },
}

const BAD: i32 = FAILED_TO_PARSE;

impl Function {
    pub(super) fn parse(output: &Field<'_>, sort: &Sort, variables: &Variables) -> Result<Self> {
        let spec = output.to_document(BAD)?;
        let [operator] = fields(spec).filter(|field| field.name() != "window").take(2).collect::<Vec<_>>()[..] else {
            fail!(BAD, "'{}' must have one window function, and may have a window", output.name())
        };
        let (name, window) = (operator.name(), find(spec, "window"));
        let frame = || window.map_or(Ok(Frame::WHOLE), |window| Frame::parse(&window, sort, variables));
        let has_one_sort_field = sort.fields().len() == 1;
        if matches!(name, "$shift" | "$expMovingAvg" | "$locf" | "$linearFill") {
            ensure!(window.is_none(), BAD, "{name} takes no window");
        }
        let (input, method) = match name {
            "$rank" | "$denseRank" | "$documentNumber" => {
                ensure!(window.is_none(), 5371601, "{name} takes no window");
                ensure!(operator.to_document(5371603)?.is_empty(), 5371603, "{name} takes an empty document");
                ensure!(has_one_sort_field, 5371602, "{name} needs a sortBy with one field");
                return Ok(match name {
                    "$rank" => Self::Rank,
                    "$denseRank" => Self::DenseRank,
                    _ => Self::DocumentNumber,
                });
            }
            "$shift" | "$expMovingAvg" => {
                ensure!(!sort.is_empty(), BAD, "{name} needs a sortBy");
                if name == "$shift" { shift(&operator, variables)? } else { moving_average(&operator)? }
            }
            "$locf" => (operator, Method::CarryForward),
            "$linearFill" => {
                ensure!(has_one_sort_field, 605001, "{name} needs a sortBy with one field");
                (operator, Method::LinearFill)
            }
            "$covariancePop" | "$covarianceSamp" => {
                (operator, Method::Covariance { of_sample: name == "$covarianceSamp", frame: frame()? })
            }
            "$derivative" | "$integral" => {
                ensure!(has_one_sort_field, BAD, "{name} needs a sortBy with one field");
                let options = Options::of(&operator, &["input", "unit"], (BAD, BAD))?;
                let (unit, frame) = (options.get("unit").map(|unit| unit_millis(&unit)).transpose()?, frame()?);
                ensure!(window.is_some() || name == "$integral", BAD, "{name} needs a window");
                let method = if name == "$integral" {
                    Method::Integral { unit, frame }
                } else {
                    Method::Derivative { unit, frame }
                };
                (options.require("input", BAD)?, method)
            }
            _ => return Ok(Self::Accumulate(accumulator(&operator, variables)?, frame()?)),
        };
        Ok(Self::Of(Expression::parse(input.value(), variables)?, method))
    }

    pub(super) fn frame(&self) -> Option<Frame> {
        match self {
            Self::Accumulate(_, frame)
            | Self::Of(
                _,
                Method::Covariance { frame, .. } | Method::Derivative { frame, .. } | Method::Integral { frame, .. },
            ) => Some(*frame),
            _ => None,
        }
    }

    pub(super) fn dependencies(&self, names: &mut BTreeSet<String>) -> bool {
        match self {
            Self::Accumulate(accumulator, _) => accumulator.dependencies(names),
            Self::Of(input, _) => input.dependencies(names),
            Self::Rank | Self::DenseRank | Self::DocumentNumber => true,
        }
    }
}

fn accumulator(operator: &Field<'_>, variables: &Variables) -> Result<Accumulator> {
    let name = operator.name();
    let parsed = match name {
        "$mergeObjects" | "$accumulator" => None,
        "$count" => Accumulator::parse(operator, variables).map_err(|error| Error { code: Code(BAD), ..error })?,
        _ => Accumulator::parse(operator, variables)?,
    };
    let Some(accumulator) = parsed else { fail!(BAD, "unknown window function {name}") };
    accumulator.start(empty_document())?;
    Ok(accumulator)
}

fn shift<'a>(operator: &Field<'a>, variables: &Variables) -> Result<(Field<'a>, Method)> {
    let options = Options::of(operator, &["output", "by", "default"], (BAD, BAD))?;
    let default =
        options.get("default").map_or(Ok(Value::Null.into()), |default| constant(&default, variables, BAD))?;
    let Some(by) = options.require("by", BAD)?.to_number(BAD)?.to_i32() else { fail!(BAD, "'by' must be an integer") };
    Ok((options.require("output", BAD)?, Method::Shift { by: by.into(), default }))
}

fn moving_average<'a>(operator: &Field<'a>) -> Result<(Field<'a>, Method)> {
    let options = Options::of(operator, &["input", "N", "alpha"], (BAD, BAD))?;
    let alpha = match (options.get("N"), options.get("alpha")) {
        (Some(count), None) => {
            let count = count.to_integer(BAD)?;
            ensure!(count > 0, BAD, "'N' must be positive");
            Number::Int32(2).to_decimal() / (Number::Int64(count).to_decimal() + Number::Int32(1))
        }
        (None, Some(alpha)) => {
            let alpha = alpha.to_number(BAD)?;
            ensure!(alpha.to_f64() > 0.0 && alpha.to_f64() < 1.0, BAD, "'alpha' must lie between 0 and 1");
            alpha.to_decimal()
        }
        _ => fail!(BAD, "$expMovingAvg needs either 'N' or 'alpha'"),
    };
    Ok((options.require("input", BAD)?, Method::MovingAverage(alpha)))
}

fn unit_millis(unit: &Field<'_>) -> Result<i64> {
    let Some(millis) = TimeUnit::parse(unit.to_text(BAD)?)?.millis() else {
        fail!(5490710, "the unit must be a week or less")
    };
    Ok(millis)
}
