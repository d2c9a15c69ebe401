//! Generates the annotated function, with its body wrapped in one call into the runtime.
//!
//! ```text
//! #[redis_lock(key = "order:{id}", retry = 5)]
//! async fn pay(id: u64) -> Paid { BODY }
//!
//! async fn pay(id: u64) -> Paid {
//!     let call = CallFactory::from_global_client();
//!     let call = call.create_call(&format_args!("order:{}", id), "order:{id}");
//!     let call = call.retry(5);
//!     let body = pin!(Some(async move { BODY }));
//!     match call.run_body(body, get_success_outcome).await {
//!         Ok(value) => value,
//!         Err(error) => throw_error::<Paid>(error),
//!     }
//! }
//! ```

use proc_macro2::{Ident, Literal, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Expr, Type};

use crate::function::Function;
use crate::key::{Key, Keys, Template};
use crate::number::Number;
use crate::options::{NamedOption, Options};
use crate::value::get_literal;

/// Quotes code with mixed-site hygiene, so that the user's code can neither access nor shadow its
/// local variables. With `at node =>`, errors in the code are reported at the span of `node`.
macro_rules! quote_hygienic {
    (at $node:expr => $($code:tt)*) => {
        quote_spanned!(Span::mixed_site().located_at($node.span())=> $($code)*)
    };
    ($($code:tt)*) => {
        quote_spanned!(Span::mixed_site()=> $($code)*)
    };
}

pub(crate) fn expand_function(function: &Function, options: &Options) -> TokenStream {
    let runtime_path = match &options.runtime_path {
        Some(option) => option.value.to_token_stream(),
        None => quote_hygienic!(::redis_lock_runtime),
    };
    let support_module = quote_hygienic!(#runtime_path::attribute);
    let generator = CodeGenerator {
        function,
        options,
        runtime_path,
        support_module,
    };
    function.with_body(generator.build_statements())
}

struct CodeGenerator<'a> {
    function: &'a Function,
    options: &'a Options,
    runtime_path: TokenStream,
    /// The path of the runtime's hidden `attribute` module.
    support_module: TokenStream,
}

impl CodeGenerator<'_> {
    /// Returns the function's new body.
    ///
    /// Each option is evaluated in a separate statement, so that its temporaries, such as a mutex
    /// guard, are dropped before the next option is evaluated and before the first await.
    fn build_statements(&self) -> TokenStream {
        let Function {
            output_type,
            binding_statements,
            capture_statements,
            body,
            ..
        } = self.function;
        let support_module = &self.support_module;
        let call_factory = self.build_call_factory();
        let call_builder = self.build_call_builder();
        let setter_calls = self.build_setter_calls();
        let (fallback_statement, error_expr) = self.build_error_handling();
        let outcome_classifier = self.build_outcome_classifier();
        // The `return` never executes: it only fixes the async block's output type for inference.
        // The `match ()` lets `body` keep its own braces without an `unused_braces` warning.
        quote_hygienic! {
            #binding_statements
            let call = #call_factory;
            let call = #call_builder;
            #(let call = call.#setter_calls;)*
            #fallback_statement
            let body = ::core::pin::pin!(::core::option::Option::Some(async move {
                if let ::core::option::Option::Some(value) =
                    #support_module::hint_output_type::<#output_type>()
                {
                    return value;
                }
                #capture_statements
                match () { () => #body }
            }));
            match call.run_body(body, #outcome_classifier).await {
                ::core::result::Result::Ok(value) => value,
                ::core::result::Result::Err(error) => #error_expr,
            }
        }
    }

    fn build_call_factory(&self) -> TokenStream {
        let support_module = &self.support_module;
        match &self.options.client {
            Some(option) => {
                let client = build_reference(&option.value);
                quote_hygienic!(#support_module::CallFactory::from_client(#client))
            }
            None => quote_hygienic!(#support_module::CallFactory::from_global_client()),
        }
    }

    /// Returns the expression that passes the keys to the `CallFactory` in the variable `call`.
    fn build_call_builder(&self) -> TokenStream {
        let support_module = &self.support_module;
        let Some(NamedOption { value: keys, .. }) = &self.options.key else {
            let function_name = self.function.name.unraw().to_string();
            // The runtime derives the default key by removing `::__RedisLockMarker` from the
            // marker's type name, so this name must match its `MARKER_SUFFIX`.
            return quote_hygienic!(call.create_call_with_default_key({
                struct __RedisLockMarker;
                static __REDIS_LOCK_KEY: #support_module::DefaultKey =
                    #support_module::DefaultKey::new(
                        ::core::any::type_name::<__RedisLockMarker>,
                        #function_name,
                    );
                &__REDIS_LOCK_KEY
            }));
        };
        let metrics_label = keys.build_metrics_label().map_or_else(
            || self.build_function_path(),
            |label| label.to_token_stream(),
        );
        let keys_expr = match keys {
            Keys::Single(Key::Template(template)) => build_format_args(template),
            Keys::Single(Key::Computed(expr)) => build_reference(expr),
            Keys::List(keys) => {
                let key_exprs = keys.iter().map(|key| match key {
                    Key::Template(template) => {
                        let format_args = build_format_args(template);
                        quote_hygienic!(&*#support_module::render_template(#format_args))
                    }
                    Key::Computed(expr) => self.build_str_expr(expr),
                });
                quote_hygienic!(&[#(#key_exprs),*])
            }
        };
        quote_hygienic!(call.create_call(#keys_expr, #metrics_label))
    }

    /// Returns calls to the setters of `CallBuilder`, which have the same names as the options.
    fn build_setter_calls(&self) -> Vec<TokenStream> {
        let Self {
            options,
            runtime_path,
            support_module,
            ..
        } = self;
        let mut calls = Vec::new();
        let mut push_call =
            |name: &Ident, value: TokenStream| calls.push(quote_hygienic!(#name(#value)));
        let integer_options = [
            &options.retry,
            &options.wait_ms,
            &options.lease_ms,
            &options.min_hold_ms,
            &options.max_hold_ms,
            &options.permits,
        ];
        for NamedOption { name, value } in integer_options.into_iter().flatten() {
            push_call(name, self.build_integer_expr(value));
        }
        let string_options = [&options.once_per, &options.timezone];
        for NamedOption { name, value } in string_options.into_iter().flatten() {
            push_call(name, self.build_str_expr(value));
        }
        if let Some(NamedOption { name, value }) = &options.error_msg {
            let str_expr = self.build_str_expr(value);
            let message = match get_literal(value) {
                Some(literal) => quote_hygienic!(::core::convert::From::from(#literal)),
                None => quote_hygienic!(#support_module::to_owned_message(#str_expr)),
            };
            push_call(name, message);
        }
        if let Some(NamedOption { name, value }) = &options.on_lost {
            push_call(name, quote_hygienic!(#runtime_path::OnLost::#value));
        }
        if let Some(NamedOption { name, value }) = &options.shared {
            push_call(name, value.to_token_stream());
        }
        calls
    }

    /// Returns the statement that evaluates `or_else` before the body, if that option is set, and
    /// the expression that converts the variable `error` to the function's return value.
    fn build_error_handling(&self) -> (Option<TokenStream>, TokenStream) {
        let (support_module, output_type) = (&self.support_module, &self.function.output_type);
        if let Some(NamedOption { value, .. }) = &self.options.or_else {
            let fallback_statement = quote_hygienic! {
                let fallback = #support_module::constrain_fallback::<#output_type, _>(#value);
            };
            return (Some(fallback_statement), quote_hygienic!(fallback(error)));
        }
        let should_throw = self
            .options
            .throw
            .as_ref()
            .is_none_or(|option| option.value);
        let error_expr = if should_throw {
            quote_hygienic!(#support_module::throw_error::<#output_type>(error))
        } else {
            let function_path = self.build_function_path();
            quote_hygienic!(#support_module::skip_call::<#output_type>(error, #function_path))
        };
        (None, error_expr)
    }

    /// Returns a function that maps the body's value to an `Outcome`.
    ///
    /// Only a `once_per` call records whether its body failed. `OutcomeProbe` relies on method
    /// resolution, so it cannot be used if the output type is left to inference.
    fn build_outcome_classifier(&self) -> TokenStream {
        let support_module = &self.support_module;
        if self.options.once_per.is_some() && !matches!(self.function.output_type, Type::Infer(_)) {
            quote_hygienic!(|value| #support_module::OutcomeProbe(value).get_outcome())
        } else {
            quote_hygienic!(#support_module::get_success_outcome)
        }
    }

    fn build_integer_expr(&self, number: &Number) -> TokenStream {
        let support_module = &self.support_module;
        match number {
            Number::Constant(value) => Literal::i128_unsuffixed(*value).to_token_stream(),
            Number::Computed(expr) => quote_hygienic!(#support_module::to_i128(#expr)),
        }
    }

    fn build_str_expr(&self, expr: &Expr) -> TokenStream {
        let (support_module, reference) = (&self.support_module, build_reference(expr));
        quote_hygienic!(#support_module::as_str(#reference))
    }

    /// Returns an expression for the function's path, which identifies the function in logs and is
    /// the metrics label of a computed key.
    fn build_function_path(&self) -> TokenStream {
        let path_suffix = format!("::{}", self.function.name.unraw());
        quote_hygienic!(::core::concat!(::core::module_path!(), #path_suffix))
    }
}

/// Returns `&(expr)`. Options borrow their values, so that the body can still move the arguments.
fn build_reference(expr: &Expr) -> TokenStream {
    quote_hygienic!(at expr => &(#expr))
}

fn build_format_args(template: &Template) -> TokenStream {
    let Template {
        format_string,
        format_arguments,
        ..
    } = template;
    quote_hygienic!(&::core::format_args!(#format_string #(, #format_arguments)*))
}
