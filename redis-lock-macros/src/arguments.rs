//! Preserves the ownership, drop order and warnings of the annotated function's arguments.

use std::collections::HashSet;

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::quote_spanned;
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, FnArg, PatIdent, Signature, Stmt};

/// Returns `let _ = &argument;` for each argument that `body` refers to, in reverse order.
///
/// An async block captures only the fields that it uses, and drops them in order of first use.
/// These statements make it capture whole arguments and drop them in the same order as a plain
/// `async fn`. The other arguments get no statement, so that rustc still reports unused ones.
pub(crate) fn build_capture_statements(signature: &Signature, body: TokenStream) -> TokenStream {
    let mut body_identifiers = HashSet::new();
    collect_identifiers(body, &mut body_identifiers);
    let is_used_in_body = |name: &&Ident| body_identifiers.contains(*name);
    let mut statements = TokenStream::new();
    for argument in signature.inputs.iter().rev() {
        let mut bindings = BindingCollector::default();
        let attributes = match argument {
            FnArg::Receiver(receiver) => {
                bindings.names.push(receiver.self_token.into());
                &receiver.attrs
            }
            FnArg::Typed(typed) => {
                bindings.visit_pat_mut(&mut typed.pat.clone());
                &typed.attrs
            }
        };
        for name in bindings.names.iter().rev().filter(is_used_in_body) {
            let cfg_attributes = attributes
                .iter()
                .filter(|attribute| attribute.path().is_ident("cfg"));
            statements
                .extend(quote_spanned!(Span::mixed_site()=> #(#cfg_attributes)* let _ = &#name;));
        }
    }
    statements
}

/// Returns the names that the arguments of `signature` bind, except `self`.
pub(crate) fn collect_argument_names(signature: &Signature) -> Vec<Ident> {
    let mut bindings = BindingCollector::default();
    for argument in &signature.inputs {
        if let FnArg::Typed(typed) = argument {
            bindings.visit_pat_mut(&mut typed.pat.clone());
        }
    }
    bindings.names
}

fn collect_identifiers(tokens: TokenStream, identifiers: &mut HashSet<Ident>) {
    for token in tokens {
        match token {
            TokenTree::Ident(identifier) => drop(identifiers.insert(identifier)),
            TokenTree::Group(group) => collect_identifiers(group.stream(), identifiers),
            TokenTree::Punct(_) | TokenTree::Literal(_) => {}
        }
    }
}

/// A visitor that collects the names that patterns bind.
#[derive(Default)]
struct BindingCollector {
    names: Vec<Ident>,
}

impl VisitMut for BindingCollector {
    fn visit_pat_ident_mut(&mut self, pattern: &mut PatIdent) {
        self.names.push(pattern.ident.clone());
        visit_mut::visit_pat_ident_mut(self, pattern);
    }
}

/// Returns whether `statement` has the form `let (a, b) = { ..; __arg1 };`, which `#[async_trait]`
/// generates for the argument pattern `(a, b)`.
pub(crate) fn is_argument_destructuring(statement: &Stmt) -> bool {
    if let Stmt::Local(local) = statement
        && let Some(initializer) = &local.init
        && let Expr::Block(block_expr) = &*initializer.expr
        && let Some(Stmt::Expr(Expr::Path(tail_expr), None)) = block_expr.block.stmts.last()
        && let Some(name) = tail_expr.path.get_ident()
    {
        return name.to_string().starts_with("__arg");
    }
    false
}
