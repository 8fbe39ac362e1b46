//! The `#[lastorders::test]` attribute. Use it through the `lastorders` crate.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, ItemFn, Meta, Token};

const SETTINGS: &[&str] = &[
    "allow",
    "allow_at",
    "grace",
    "horizon",
    "jobs",
    "must_reach",
    "name",
    "profile",
    "runs",
    "seed",
    "spin_limit",
    "stop_after",
    "stop_within",
    "time",
    "watchdog",
];

/// Turns `async fn name(sim: Sim)` into a test that the lab searches.
///
/// Each argument calls the `Lab` method of that name: `runs = 200`, `profile = Profile::Ci`,
/// `grace = Duration::from_secs(1)`, `allow_at(Kind::Leak, "src/pool.rs:40")`.
#[proc_macro_attribute]
pub fn test(
    arguments: proc_macro::TokenStream,
    item: proc_macro::TokenStream,
) -> proc_macro::TokenStream {
    expand(arguments.into(), item.into())
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

fn expand(arguments: TokenStream, item: TokenStream) -> syn::Result<TokenStream> {
    let settings = Punctuated::<Meta, Token![,]>::parse_terminated
        .parse2(arguments)?
        .iter()
        .map(method_call)
        .collect::<syn::Result<Vec<_>>>()?;
    let function: ItemFn = syn::parse2(item)?;
    let (attributes, visibility) = (&function.attrs, &function.vis);
    let (signature, body) = (&function.sig, &function.block);
    if signature.asyncness.is_none() {
        return Err(Error::new(
            signature.fn_token.span,
            "a lab test must be an `async fn`",
        ));
    }
    if signature.inputs.len() != 1 || !signature.generics.params.is_empty() {
        return Err(Error::new(
            signature.ident.span(),
            "a lab test takes one argument, `sim: Sim`, and no generics",
        ));
    }
    let (name, input, output) = (&signature.ident, &signature.inputs, &signature.output);
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        #visibility fn #name() {
            async fn __scenario(#input) #output #body
            ::lastorders::Lab::new() #(#settings)* .check(__scenario);
        }
    })
}

fn method_call(setting: &Meta) -> syn::Result<TokenStream> {
    let path = setting.path();
    if !SETTINGS.iter().any(|known| path.is_ident(known)) {
        let known = SETTINGS.join(", ");
        return Err(Error::new(
            path.span(),
            format!("unknown setting; expected one of: {known}"),
        ));
    }
    match setting {
        Meta::NameValue(pair) => {
            let value = &pair.value;
            Ok(quote_spanned!(setting.span()=> .#path(#value)))
        }
        Meta::List(list) => {
            let values = &list.tokens;
            Ok(quote_spanned!(setting.span()=> .#path(#values)))
        }
        Meta::Path(_) => Err(Error::new(
            path.span(),
            "this setting needs a value, as in `runs = 200`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::{TokenStream, expand, quote};

    fn error(arguments: TokenStream, item: TokenStream) -> String {
        expand(arguments, item).unwrap_err().to_string()
    }

    #[test]
    fn mistakes_are_named() {
        let good = quote! { async fn t(sim: Sim) {} };
        assert!(error(quote!(rnus = 3), good.clone()).contains("unknown setting"));
        assert!(error(quote!(runs), good).contains("needs a value"));
        assert!(error(quote!(), quote! { fn t(sim: Sim) {} }).contains("async fn"));
        assert!(error(quote!(), quote! { async fn t() {} }).contains("sim: Sim"));
    }
}
