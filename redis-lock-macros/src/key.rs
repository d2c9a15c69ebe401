//! Parses the `key` option: a template, an expression, or a list of either.

use proc_macro2::Ident;
use redis_lock_schedule::limits::{KEY_COUNT_RANGE, MAX_NAME_BYTES, RESERVED_PREFIX};
use syn::{Error, Expr, LitStr, Result};

use crate::value::{build_type_error, get_literal, get_string_literal, strip_groups};

pub(crate) enum Keys {
    Single(Key),
    List(Vec<Key>),
}

pub(crate) enum Key {
    Template(Template),
    Computed(Box<Expr>),
}

/// A parsed key template. `"order:{order.id:04}"` has the format string `"order:{:04}"` and the
/// format argument `order.id`.
pub(crate) struct Template {
    source_text: String,
    pub(crate) format_string: LitStr,
    pub(crate) format_arguments: Vec<Expr>,
    /// The path that follows each `#` outside a placeholder, such as `order.id` for `#order.id` or
    /// `#{order.id}`.
    pub(crate) hash_prefixed_paths: Vec<String>,
}

impl Keys {
    pub(crate) fn parse(name: &Ident, expr: &Expr) -> Result<Self> {
        let Expr::Array(list) = strip_groups(expr) else {
            return Key::parse(name, expr).map(Self::Single);
        };
        if !KEY_COUNT_RANGE.contains(&list.elems.len()) {
            let expected = format!(
                "a list of {} to {} keys",
                KEY_COUNT_RANGE.start(),
                KEY_COUNT_RANGE.end()
            );
            return Err(build_type_error(name, expr, &expected));
        }
        list.elems
            .iter()
            .map(|key| Key::parse(name, key))
            .collect::<Result<_>>()
            .map(Self::List)
    }

    pub(crate) fn as_slice(&self) -> &[Key] {
        match self {
            Self::Single(key) => std::slice::from_ref(key),
            Self::List(keys) => keys,
        }
    }

    /// Returns the source text of the templates joined by commas, or `None` if any key is computed.
    pub(crate) fn build_metrics_label(&self) -> Option<String> {
        let templates = self.as_slice().iter().map(|key| match key {
            Key::Template(template) => Some(template.source_text.as_str()),
            Key::Computed(_) => None,
        });
        Some(templates.collect::<Option<Vec<_>>>()?.join(","))
    }
}

impl Key {
    fn parse(name: &Ident, expr: &Expr) -> Result<Self> {
        match get_string_literal(name, expr)? {
            Some(literal) => Template::parse(literal)
                .map(Self::Template)
                .map_err(|message| Error::new(literal.span(), message)),
            None => Ok(Self::Computed(Box::new(expr.clone()))),
        }
    }
}

impl Template {
    fn parse(literal: &LitStr) -> std::result::Result<Self, String> {
        let source_text = literal.value();
        if source_text.is_empty() {
            return Err("a key cannot be empty; omit `key` to use the function's path".into());
        }
        if source_text.starts_with(RESERVED_PREFIX) {
            return Err(format!(
                "keys that start with `{RESERVED_PREFIX}` are reserved"
            ));
        }
        let mut format_string = String::new();
        let mut format_arguments = Vec::new();
        let mut hash_prefixed_paths = Vec::new();
        let mut fixed_byte_count = 0;
        let mut remaining_text = source_text.as_str();
        while let Some(brace_index) = remaining_text.find(['{', '}']) {
            let (fixed_text, from_brace) = remaining_text.split_at(brace_index);
            format_string.push_str(fixed_text);
            fixed_byte_count += fixed_text.len();
            hash_prefixed_paths.extend(find_hash_prefixed_paths(fixed_text));
            if let Some(escaped_brace @ ("{{" | "}}")) = from_brace.get(..2) {
                format_string.push_str(escaped_brace);
                fixed_byte_count += 1;
                remaining_text = &from_brace[2..];
                continue;
            }
            let (placeholder, after_placeholder) = from_brace
                .strip_prefix('{')
                .and_then(|after_brace| after_brace.split_once('}'))
                .ok_or("unmatched brace in the key; write `{{` or `}}` for a literal brace")?;
            let (argument, format_spec) = split_format_spec(placeholder);
            format_arguments.push(parse_format_argument(argument, literal)?);
            if fixed_text.ends_with('#') {
                hash_prefixed_paths.push(argument.trim().to_owned());
            }
            format_string.extend(["{", format_spec, "}"]);
            remaining_text = after_placeholder;
        }
        format_string.push_str(remaining_text);
        hash_prefixed_paths.extend(find_hash_prefixed_paths(remaining_text));
        if fixed_byte_count + remaining_text.len() > MAX_NAME_BYTES {
            return Err(format!(
                "a key cannot be longer than {MAX_NAME_BYTES} bytes"
            ));
        }
        Ok(Self {
            format_string: LitStr::new(&format_string, literal.span()),
            format_arguments,
            hash_prefixed_paths,
            source_text,
        })
    }
}

/// Returns the dotted path, possibly empty, that follows each `#` in `text`.
fn find_hash_prefixed_paths(text: &str) -> impl Iterator<Item = String> {
    let is_path_char = |c: &char| c.is_alphanumeric() || "_.".contains(*c);
    text.split('#')
        .skip(1)
        .map(move |after_hash| after_hash.chars().take_while(is_path_char).collect())
}

/// Splits a placeholder such as `Self::ID:04` before the first colon that is not part of a `::`.
fn split_format_spec(placeholder: &str) -> (&str, &str) {
    let colon_index = placeholder.replace("::", "  ").find(':');
    placeholder.split_at(colon_index.unwrap_or(placeholder.len()))
}

/// Parses `argument` with the span of `template`, so that its identifiers resolve in the scope
/// where the user wrote the template.
fn parse_format_argument(argument: &str, template: &LitStr) -> std::result::Result<Expr, String> {
    // The compiler's lexer emits its own errors for unbalanced quotes and brackets, so reject those
    // characters before parsing.
    let is_allowed_char = |c: char| c.is_alphanumeric() || "_.:# ".contains(c);
    let is_lexable = argument.replace("()", "").chars().all(is_allowed_char);
    let parsed_expr = is_lexable
        .then(|| LitStr::new(argument, template.span()).parse().ok())
        .flatten();
    parsed_expr
        .filter(|expr| get_literal(expr).is_none())
        .ok_or_else(|| {
            format!(
                "the placeholder `{{{argument}}}` must name a value, such as `{{id}}`, \
                 `{{order.id}}` or `{{self.name()}}`; for other expressions, write \
                 `key = format!(..)`"
            )
        })
}
