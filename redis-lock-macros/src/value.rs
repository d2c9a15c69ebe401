//! Parses option values that are strings, booleans, paths or expressions.
//!
//! The `name` parameter of each function is the option's name, which error messages include.

use std::fmt::Display;
use std::str::FromStr;

use proc_macro2::{Ident, Span};
use syn::{Error, Expr, Lit, LitStr, Path, Result};

/// Returns `expr` without enclosing parentheses and the invisible groups that `macro_rules!` adds.
pub(crate) fn strip_groups(expr: &Expr) -> &Expr {
    match expr {
        Expr::Group(group) => strip_groups(&group.expr),
        Expr::Paren(paren) => strip_groups(&paren.expr),
        _ => expr,
    }
}

pub(crate) fn get_literal(expr: &Expr) -> Option<&Lit> {
    match strip_groups(expr) {
        Expr::Lit(literal) => Some(&literal.lit),
        _ => None,
    }
}

pub(crate) fn build_type_error(name: &Ident, expr: &Expr, expected: &str) -> Error {
    Error::new_spanned(expr, format!("`{name}` must be {expected}"))
}

/// Returns `expr` as a string literal, or an error if it is a literal of another type. Returns
/// `None` for any other expression, which the compiler type-checks.
pub(crate) fn get_string_literal<'a>(name: &Ident, expr: &'a Expr) -> Result<Option<&'a LitStr>> {
    match get_literal(expr) {
        Some(Lit::Str(literal)) => Ok(Some(literal)),
        Some(_) => Err(build_type_error(name, expr, "a string")),
        None => Ok(None),
    }
}

/// Validates a string that the runtime parses as a `T`. A literal is also parsed at compile time.
pub(crate) fn validate_string<T: FromStr<Err: Display>>(name: &Ident, expr: Expr) -> Result<Expr> {
    if let Some(literal) = get_string_literal(name, &expr)? {
        literal
            .value()
            .parse::<T>()
            .map_err(|error| Error::new(literal.span(), error))?;
    }
    Ok(expr)
}

pub(crate) fn parse_bool_literal(name: &Ident, expr: &Expr) -> Result<bool> {
    match get_literal(expr) {
        Some(Lit::Bool(literal)) => Ok(literal.value),
        _ => Err(build_type_error(name, expr, "`true` or `false`")),
    }
}

/// Accepts a boolean literal or any expression that is not a literal.
pub(crate) fn validate_bool_expr(name: &Ident, expr: Expr) -> Result<Expr> {
    if get_literal(&expr).is_some() {
        parse_bool_literal(name, &expr)?;
    }
    Ok(expr)
}

/// Returns the name of the runtime's `OnLost` variant that `expr` selects.
pub(crate) fn parse_on_lost(name: &Ident, expr: &Expr) -> Result<Ident> {
    let text = get_string_literal(name, expr)
        .ok()
        .flatten()
        .map(LitStr::value)
        .unwrap_or_default();
    ["Cancel", "Continue"]
        .into_iter()
        .find(|variant| variant.eq_ignore_ascii_case(text.trim()))
        .map(|variant| Ident::new(variant, Span::mixed_site()))
        .ok_or_else(|| build_type_error(name, expr, "\"cancel\" or \"continue\""))
}

pub(crate) fn validate_client(name: &Ident, expr: Expr) -> Result<Expr> {
    match get_literal(&expr) {
        Some(_) => Err(build_type_error(
            name,
            &expr,
            "an expression that evaluates to a `Client`, without quotes",
        )),
        None => Ok(expr),
    }
}

pub(crate) fn validate_fallback(name: &Ident, expr: Expr) -> Result<Expr> {
    let expected = match strip_groups(&expr) {
        Expr::Lit(_) => "a function or closure, such as `|error| None`, without quotes",
        Expr::Closure(closure) if closure.asyncness.is_some() => "a function that is not async",
        _ => return Ok(expr),
    };
    Err(build_type_error(name, &expr, expected))
}

pub(crate) fn parse_runtime_path(name: &Ident, expr: &Expr) -> Result<Path> {
    let path = match (strip_groups(expr), get_literal(expr)) {
        (Expr::Path(path), _) => Some(path.path.clone()),
        (_, Some(Lit::Str(literal))) => literal.parse().ok(),
        _ => None,
    };
    path.ok_or_else(|| {
        build_type_error(
            name,
            expr,
            "the path of the runtime crate, such as \"::my_locks\"",
        )
    })
}
