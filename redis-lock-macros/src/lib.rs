//! The `#[redis_lock]` attribute. Depend on `redis-lock-runtime`, which re-exports and documents
//! it.

mod arguments;
mod expand;
mod function;
mod key;
mod number;
mod options;
mod validate;
mod value;

use proc_macro::TokenStream;

use crate::function::Function;
use crate::options::Options;

/// The generated code refers only to `redis-lock-runtime`, so it needs no other dependency.
#[proc_macro_attribute]
pub fn redis_lock(options: TokenStream, item: TokenStream) -> TokenStream {
    try_expand(options, item.clone()).unwrap_or_else(|error| {
        // Emit the unchanged `item` with the error, so that its callers cause no further errors.
        TokenStream::from_iter([error.into_compile_error().into(), item])
    })
}

fn try_expand(options: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let function = Function::parse(item.into())?;
    let options: Options = syn::parse(options)?;
    validate::check_option_conflicts(&options)?;
    validate::check_spring_syntax(&options, &function.argument_names)?;
    Ok(expand::expand_function(&function, &options).into())
}
