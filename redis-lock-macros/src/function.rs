//! Parses the annotated function. The body of an `async fn` stays unparsed, so that rustc reports
//! its syntax errors and editors can offer completions in incomplete code.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{
    AssocType, Attribute, Block, Error, Expr, ExprAsync, Result, ReturnType, Signature, Stmt,
    Token, Type, Visibility, parse_quote_spanned,
};

use crate::arguments::{
    build_capture_statements, collect_argument_names, is_argument_destructuring,
};
use crate::value::strip_groups;

pub(crate) struct Function {
    pub(crate) name: Ident,
    pub(crate) argument_names: Vec<Ident>,
    /// The output type of the function's future, with `_` in place of each type that cannot be
    /// named in an expression.
    pub(crate) output_type: Type,
    /// Statements that destructure arguments. They precede the options, which may use the bindings.
    pub(crate) binding_statements: TokenStream,
    /// Statements that move arguments into the body's future.
    pub(crate) capture_statements: TokenStream,
    /// The code to run under the lock, including its braces.
    pub(crate) body: Group,
    parts: FunctionParts,
}

/// The original tokens from which [`Function::with_body`] reassembles the function.
struct FunctionParts {
    /// The outer attributes, visibility and signature.
    header: TokenStream,
    inner_attributes: Vec<Attribute>,
    /// The function's block, without its inner attributes.
    block: Group,
    /// For a function that is not `async`, the returned expression that contains its async block.
    returned_future: Option<Expr>,
}

impl Function {
    pub(crate) fn parse(item: TokenStream) -> Result<Self> {
        let (signature, mut parts) = parse_function_parts.parse2(item)?;
        if let Some(constness) = signature.constness {
            let message = "a `const fn` cannot wait for a lock; make it an `async fn`";
            return Err(Error::new(constness.span, message));
        }
        let name = signature.ident.clone();
        let mut output_type = match &signature.output {
            ReturnType::Type(_, return_type) => (**return_type).clone(),
            ReturnType::Default => parse_quote_spanned!(name.span()=> ()),
        };
        let mut binding_statements = TokenStream::new();
        let mut capture_statements = TokenStream::new();
        let mut body = parts.block.clone();
        if signature.asyncness.is_some() {
            capture_statements = build_capture_statements(&signature, body.stream());
        } else {
            let (future, async_block) = parse_returned_future(&signature, body.stream())?;
            let (hoisted_statements, body_statements): (Vec<_>, _) = async_block
                .stmts
                .iter()
                .partition(|statement| is_argument_destructuring(statement));
            binding_statements = quote!(#(#hoisted_statements)*);
            body = wrap_in_braces(&body, quote!(#(#body_statements)*));
            output_type = extract_future_output(output_type);
            parts.returned_future = Some(future);
        }
        Ok(Self {
            name,
            argument_names: collect_argument_names(&signature),
            output_type: erase_unnameable_types(output_type),
            binding_statements,
            capture_statements,
            body,
            parts,
        })
    }

    /// Returns the original function with its body replaced by `statements`.
    pub(crate) fn with_body(&self, mut statements: TokenStream) -> TokenStream {
        let FunctionParts {
            header,
            inner_attributes,
            block,
            returned_future,
        } = &self.parts;
        if let Some(mut future) = returned_future.clone()
            && let Some(async_expr) = find_async_block(&mut future)
        {
            async_expr.block.stmts = vec![Stmt::Expr(Expr::Verbatim(statements), None)];
            statements = future.into_token_stream();
        }
        let new_block = wrap_in_braces(block, quote!(#(#inner_attributes)* #statements));
        quote!(#header #new_block)
    }
}

fn parse_function_parts(input: ParseStream) -> Result<(Signature, FunctionParts)> {
    let attributes = Attribute::parse_outer(input)?;
    let visibility: Visibility = input.parse()?;
    let start_span = input.span();
    let signature: Signature = input.parse().map_err(|_| {
        Error::new(
            start_span,
            "`#[redis_lock]` can only be applied to an `async fn`",
        )
    })?;
    if input.peek(Token![;]) {
        return Err(input.error(
            "`#[redis_lock]` requires a function body; apply it to each implementation of this \
             method",
        ));
    }
    let TokenTree::Group(body) = input.parse()? else {
        return Err(Error::new(start_span, "expected the function's body"));
    };
    let mut block = strip_invisible_groups(body);
    let (inner_attributes, statements) = split_inner_attributes.parse2(block.stream())?;
    // Rebuild the group only when necessary: a new group loses the separate spans of its braces.
    if !inner_attributes.is_empty() {
        block = wrap_in_braces(&block, statements);
    }
    let header = quote!(#(#attributes)* #visibility #signature);
    Ok((
        signature,
        FunctionParts {
            header,
            inner_attributes,
            block,
            returned_future: None,
        },
    ))
}

/// Removes the invisible groups that `macro_rules!` adds around a `$body:block`.
fn strip_invisible_groups(group: Group) -> Group {
    match (group.delimiter(), group.stream().into_iter().next()) {
        (Delimiter::None, Some(TokenTree::Group(inner))) => strip_invisible_groups(inner),
        _ => group,
    }
}

fn split_inner_attributes(input: ParseStream) -> Result<(Vec<Attribute>, TokenStream)> {
    Ok((Attribute::parse_inner(input)?, input.parse()?))
}

/// Wraps `content` in braces that have the span of `original_block`. Lints such as `dead_code`
/// depend on that span.
fn wrap_in_braces(original_block: &Group, content: TokenStream) -> Group {
    let mut group = Group::new(Delimiter::Brace, content);
    group.set_span(original_block.span());
    group
}

/// Parses a `body` of the form `async move { .. }`, or `Box::pin(async move { .. })` as generated
/// by `#[async_trait]`. Returns the whole expression and its async block.
fn parse_returned_future(signature: &Signature, body: TokenStream) -> Result<(Expr, Block)> {
    let mut statements = Block::parse_within.parse2(body).unwrap_or_default();
    if let Some(Stmt::Expr(mut future, None)) = statements.pop()
        && let Some(block) = find_async_block(&mut future).map(|expr| expr.block.clone())
    {
        return match statements.first() {
            None => Ok((future, block)),
            Some(preceding_statement) => Err(Error::new_spanned(
                preceding_statement,
                "this statement would run without the lock; move it into the async block",
            )),
        };
    }
    Err(Error::new(
        signature.fn_token.span,
        "`#[redis_lock]` requires an `async fn`; if `#[tokio::main]` or `#[tokio::test]` is above \
         it, swap the two attributes",
    ))
}

fn find_async_block(expr: &mut Expr) -> Option<&mut ExprAsync> {
    match expr {
        Expr::Async(block) => Some(block),
        Expr::Group(group) => find_async_block(&mut group.expr),
        Expr::Call(call) if is_box_pin(&call.func) => find_async_block(call.args.first_mut()?),
        _ => None,
    }
}

fn is_box_pin(callee: &Expr) -> bool {
    let Expr::Path(callee) = strip_groups(callee) else {
        return false;
    };
    callee
        .path
        .segments
        .iter()
        .rev()
        .take(2)
        .map(|segment| &segment.ident)
        .eq(["pin", "Box"].iter())
}

/// Returns the `T` of the first `Output = T` in `future_type`, or `_` if a type alias hides it.
fn extract_future_output(mut future_type: Type) -> Type {
    struct OutputFinder(Option<Type>);
    impl VisitMut for OutputFinder {
        fn visit_assoc_type_mut(&mut self, binding: &mut AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert_with(|| binding.ty.clone());
            }
        }
    }
    let mut finder = OutputFinder(None);
    finder.visit_type_mut(&mut future_type);
    finder
        .0
        .unwrap_or_else(|| build_inferred_type(&future_type))
}

/// Replaces a top-level `!` and each `impl Trait` with `_`, so that `output_type` can be used as a
/// generic argument.
fn erase_unnameable_types(mut output_type: Type) -> Type {
    struct ImplTraitEraser;
    impl VisitMut for ImplTraitEraser {
        fn visit_type_mut(&mut self, node: &mut Type) {
            match node {
                Type::ImplTrait(_) => *node = build_inferred_type(node),
                _ => visit_mut::visit_type_mut(self, node),
            }
        }
    }
    match output_type {
        Type::Group(group) => erase_unnameable_types(*group.elem),
        Type::Never(_) => build_inferred_type(&output_type),
        _ => {
            ImplTraitEraser.visit_type_mut(&mut output_type);
            output_type
        }
    }
}

/// Returns the type `_` with the span of `replaced_type`.
fn build_inferred_type(replaced_type: &Type) -> Type {
    parse_quote_spanned!(replaced_type.span()=> _)
}
