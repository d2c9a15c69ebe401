//! Parses option values that are integers.

use std::ops::RangeInclusive;
use std::time::Duration;

use proc_macro2::Ident;
use redis_lock_schedule::limits::format_duration;
use syn::{BinOp, Expr, Lit, Result, UnOp};

use crate::value::{build_type_error, get_literal, strip_groups};

pub(crate) enum Number {
    /// The value of a literal or of arithmetic on literals. The macro evaluates the arithmetic,
    /// because rustc would infer `i32` for it and could overflow.
    Constant(i128),
    Computed(Box<Expr>),
}

impl Number {
    pub(crate) fn parse_count(
        name: &Ident,
        expr: Expr,
        range: RangeInclusive<u32>,
    ) -> Result<Self> {
        let (min, max) = range.into_inner();
        Self::parse(name, expr, min.into()..=max.into(), "")
    }

    pub(crate) fn parse_millis(
        name: &Ident,
        expr: Expr,
        range: RangeInclusive<Duration>,
    ) -> Result<Self> {
        let (min, max) = range.into_inner();
        let range_ms = min.as_millis().cast_signed()..=max.as_millis().cast_signed();
        Self::parse(
            name,
            expr,
            range_ms,
            &format!(" ({})", format_duration(max)),
        )
    }

    /// Checks a constant against `range`. In the error message, `max_suffix` follows the maximum.
    fn parse(
        name: &Ident,
        expr: Expr,
        range: RangeInclusive<i128>,
        max_suffix: &str,
    ) -> Result<Self> {
        match evaluate_constant(&expr) {
            Ok(value) if range.contains(&value) => Ok(Self::Constant(value)),
            Err(EvaluationError::NotConstant) if get_literal(&expr).is_none() => {
                Ok(Self::Computed(Box::new(expr)))
            }
            _ => {
                let (min, max) = range.into_inner();
                let expected = format!("an integer from {min} to {max}{max_suffix}");
                Err(build_type_error(name, &expr, &expected))
            }
        }
    }

    pub(crate) fn as_constant(&self) -> Option<i128> {
        match self {
            Self::Constant(value) => Some(*value),
            Self::Computed(_) => None,
        }
    }
}

enum EvaluationError {
    NotConstant,
    /// The value overflows `i128`, or the expression divides by zero.
    Arithmetic,
}

fn evaluate_constant(expr: &Expr) -> std::result::Result<i128, EvaluationError> {
    let value = match (strip_groups(expr), get_literal(expr)) {
        (_, Some(Lit::Int(literal))) => literal.base10_parse().ok(),
        (Expr::Unary(unary), _) if matches!(unary.op, UnOp::Neg(_)) => {
            evaluate_constant(&unary.expr)?.checked_neg()
        }
        (Expr::Binary(binary), _) => {
            let apply_operator = match binary.op {
                BinOp::Add(_) => i128::checked_add,
                BinOp::Sub(_) => i128::checked_sub,
                BinOp::Mul(_) => i128::checked_mul,
                BinOp::Div(_) => i128::checked_div,
                _ => return Err(EvaluationError::NotConstant),
            };
            apply_operator(
                evaluate_constant(&binary.left)?,
                evaluate_constant(&binary.right)?,
            )
        }
        _ => return Err(EvaluationError::NotConstant),
    };
    value.ok_or(EvaluationError::Arithmetic)
}
