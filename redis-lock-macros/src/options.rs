//! Parses the attribute's options and validates each value. `validate` checks their combinations.

use proc_macro2::Ident;
use redis_lock_schedule::limits::{
    DURATION_RANGE, LEASE_RANGE, PERMITS_RANGE, POSITIVE_DURATION_RANGE,
};
use redis_lock_schedule::{Schedule, Zone};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, Path, Result, Token};

use crate::key::Keys;
use crate::number::Number;
use crate::value::{
    parse_bool_literal, parse_on_lost, parse_runtime_path, validate_bool_expr, validate_client,
    validate_fallback, validate_string,
};

/// The name of every option, with an example value for error messages.
const OPTION_EXAMPLES: [(&str, &str); 16] = [
    ("key", "\"order:{id}\""),
    ("retry", "5"),
    ("wait_ms", "200"),
    ("throw", "true"),
    ("error_msg", "\"Try again later\""),
    ("or_else", "|error| None"),
    ("lease_ms", "30_000"),
    ("min_hold_ms", "1_000"),
    ("max_hold_ms", "60_000"),
    ("on_lost", "\"continue\""),
    ("once_per", "\"30s\""),
    ("timezone", "\"Asia/Shanghai\""),
    ("permits", "3"),
    ("shared", "true"),
    ("client", "self.locks"),
    ("crate", "\"::my_locks\""),
];

/// An option's parsed value and its name token, whose span locates errors about the option.
pub(crate) struct NamedOption<T> {
    pub(crate) name: Ident,
    pub(crate) value: T,
}

#[derive(Default)]
pub(crate) struct Options {
    pub(crate) key: Option<NamedOption<Keys>>,
    pub(crate) retry: Option<NamedOption<Number>>,
    pub(crate) wait_ms: Option<NamedOption<Number>>,
    pub(crate) throw: Option<NamedOption<bool>>,
    pub(crate) error_msg: Option<NamedOption<Expr>>,
    pub(crate) or_else: Option<NamedOption<Expr>>,
    pub(crate) lease_ms: Option<NamedOption<Number>>,
    pub(crate) min_hold_ms: Option<NamedOption<Number>>,
    pub(crate) max_hold_ms: Option<NamedOption<Number>>,
    pub(crate) on_lost: Option<NamedOption<Ident>>,
    pub(crate) once_per: Option<NamedOption<Expr>>,
    pub(crate) timezone: Option<NamedOption<Expr>>,
    pub(crate) permits: Option<NamedOption<Number>>,
    pub(crate) shared: Option<NamedOption<Expr>>,
    pub(crate) client: Option<NamedOption<Expr>>,
    /// The `crate` option.
    pub(crate) runtime_path: Option<NamedOption<Path>>,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> Result<Self> {
        let mut options = Self::default();
        while !input.is_empty() {
            let (name, expr) = parse_assignment(input)?;
            options.set_option(&name, expr)?;
            if !input.is_empty() {
                input.parse::<Token![,]>()?;
            }
        }
        Ok(options)
    }
}

impl Options {
    fn set_option(&mut self, name: &Ident, expr: Expr) -> Result<()> {
        let parse_count = |expr, range| Number::parse_count(name, expr, range);
        let parse_millis = |expr, range| Number::parse_millis(name, expr, range);
        match name.to_string().as_str() {
            "key" => set_once(&mut self.key, name, Keys::parse(name, &expr)?),
            "retry" => set_once(&mut self.retry, name, parse_count(expr, 0..=u32::MAX)?),
            "wait_ms" => set_once(
                &mut self.wait_ms,
                name,
                parse_millis(expr, POSITIVE_DURATION_RANGE)?,
            ),
            "throw" => set_once(&mut self.throw, name, parse_bool_literal(name, &expr)?),
            "error_msg" => set_once(
                &mut self.error_msg,
                name,
                validate_string::<String>(name, expr)?,
            ),
            "or_else" => set_once(&mut self.or_else, name, validate_fallback(name, expr)?),
            "lease_ms" => set_once(&mut self.lease_ms, name, parse_millis(expr, LEASE_RANGE)?),
            "min_hold_ms" => set_once(
                &mut self.min_hold_ms,
                name,
                parse_millis(expr, DURATION_RANGE)?,
            ),
            "max_hold_ms" => set_once(
                &mut self.max_hold_ms,
                name,
                parse_millis(expr, POSITIVE_DURATION_RANGE)?,
            ),
            "on_lost" => set_once(&mut self.on_lost, name, parse_on_lost(name, &expr)?),
            "once_per" => set_once(
                &mut self.once_per,
                name,
                validate_string::<Schedule>(name, expr)?,
            ),
            "timezone" => set_once(
                &mut self.timezone,
                name,
                validate_string::<Zone>(name, expr)?,
            ),
            "permits" => set_once(&mut self.permits, name, parse_count(expr, PERMITS_RANGE)?),
            "shared" => set_once(&mut self.shared, name, validate_bool_expr(name, expr)?),
            "client" => set_once(&mut self.client, name, validate_client(name, expr)?),
            "crate" => set_once(
                &mut self.runtime_path,
                name,
                parse_runtime_path(name, &expr)?,
            ),
            _ => Err(build_unknown_option_error(name)),
        }
    }
}

/// Parses `name = value`, where `name` must be in [`OPTION_EXAMPLES`].
fn parse_assignment(input: ParseStream) -> Result<(Ident, Expr)> {
    let name = Ident::parse_any(input).map_err(|error| {
        Error::new(
            error.span(),
            "expected a named option, such as `key = \"order:{id}\"`",
        )
    })?;
    let (_, example) = OPTION_EXAMPLES
        .iter()
        .find(|(option_name, _)| name == option_name)
        .ok_or_else(|| build_unknown_option_error(&name))?;
    if input.parse::<Option<Token![=]>>()?.is_none() || input.is_empty() || input.peek(Token![,]) {
        let message = format!("`{name}` requires a value, such as `{name} = {example}`");
        return Err(Error::new(name.span(), message));
    }
    Ok((name, input.parse()?))
}

/// Stores `value` in `option`, and returns an error if `option` was already set.
fn set_once<T>(option: &mut Option<NamedOption<T>>, name: &Ident, value: T) -> Result<()> {
    match option.replace(NamedOption {
        name: name.clone(),
        value,
    }) {
        Some(_) => Err(Error::new(
            name.span(),
            format!("duplicate option `{name}`; specify it only once"),
        )),
        None => Ok(()),
    }
}

fn build_unknown_option_error(name: &Ident) -> Error {
    let valid_names = OPTION_EXAMPLES
        .map(|(option_name, _)| option_name)
        .join(", ");
    Error::new(
        name.span(),
        format!("unknown option `{name}`; the options are {valid_names}"),
    )
}
