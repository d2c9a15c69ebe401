//! Rejects conflicting options, and key templates that use Spring's expression syntax.

use proc_macro2::Ident;
use syn::ext::IdentExt;
use syn::{Error, Result};

use crate::key::{Key, Keys};
use crate::number::Number;
use crate::options::{NamedOption, Options};
use crate::value::parse_bool_literal;

pub(crate) fn check_option_conflicts(options: &Options) -> Result<()> {
    let get_constant = |option: &Option<NamedOption<Number>>| option.as_ref()?.value.as_constant();
    let has_schedule = options.once_per.is_some();
    let may_be_shared = (options.shared.as_ref()).is_some_and(|option| {
        !matches!(parse_bool_literal(&option.name, &option.value), Ok(false))
    });
    let has_key_list = matches!(
        options.key,
        Some(NamedOption {
            value: Keys::List(_),
            ..
        })
    );
    let hold_range_ms = get_constant(&options.min_hold_ms).zip(get_constant(&options.max_hold_ms));

    reject_option_if(
        &options.wait_ms,
        get_constant(&options.retry) == Some(0),
        "`retry = 0` makes one attempt and never waits, so `wait_ms` has no effect; remove one of \
         them",
    )?;
    reject_option_if(
        &options.throw,
        options.or_else.is_some(),
        "`throw` cannot be combined with `or_else`, which handles every lock error; remove one of \
         them",
    )?;
    reject_option_if(
        &options.max_hold_ms,
        hold_range_ms.is_some_and(|(min, max)| max < min),
        "`max_hold_ms` cannot be less than `min_hold_ms`",
    )?;
    reject_option_if(
        &options.timezone,
        !has_schedule,
        "`timezone` applies only to a schedule; add `once_per`, or remove `timezone`",
    )?;
    reject_option_if(
        &options.permits,
        may_be_shared,
        "`permits` cannot be combined with `shared`, which allows any number of readers; remove \
         one of them",
    )?;
    reject_option_if(
        &options.permits,
        has_schedule,
        "`permits` cannot be combined with `once_per`, which runs one call per tick",
    )?;
    reject_option_if(
        &options.shared,
        has_schedule && may_be_shared,
        "`shared` cannot be combined with `once_per`, which runs one call per tick",
    )?;
    reject_option_if(
        &options.key,
        has_schedule && has_key_list,
        "`key` cannot be a list with `once_per`, which claims each tick on a single key",
    )
}

/// Rejects a template in which `#` precedes one of `argument_names`. Spring's `"order:#id"` is not
/// interpolated here, so all orders would share one key.
pub(crate) fn check_spring_syntax(options: &Options, argument_names: &[Ident]) -> Result<()> {
    let starts_with_argument = |path: &&String| {
        let first_segment = path.split('.').next().unwrap_or_default();
        argument_names
            .iter()
            .any(|name| name.unraw() == first_segment)
    };
    for key in options.key.iter().flat_map(|keys| keys.value.as_slice()) {
        if let Key::Template(template) = key
            && let Some(path) = template
                .hash_prefixed_paths
                .iter()
                .find(starts_with_argument)
        {
            let message = format!(
                "`#` is a literal character in a key, unlike in Spring; write `{{{path}}}` without \
                 `#`, or `key = format!(..)` to keep the `#`"
            );
            return Err(Error::new(template.format_string.span(), message));
        }
    }
    Ok(())
}

/// Returns an error at the name of `option` if the option is set and `has_conflict` is true.
fn reject_option_if<T>(
    option: &Option<NamedOption<T>>,
    has_conflict: bool,
    message: &str,
) -> Result<()> {
    match option {
        Some(option) if has_conflict => Err(Error::new(option.name.span(), message)),
        _ => Ok(()),
    }
}
