//! The `#[lastorders::test]` attribute. Use it through the `lastorders` crate.

mod arguments;

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{AttrStyle, Attribute, Error, Expr, ExprLit, ItemFn, Lit, LitStr, Meta};

use self::arguments::Arguments;

/// Turns an `async fn` into a test that the lab searches.
///
/// With one parameter, `sim: Sim`, the function is a scenario. With none, this is a drop-in for
/// `#[tokio::test]`: it takes `flavor`, `worker_threads` and `start_paused`, and fails when that
/// test could. `leaks = true` also fails it for tasks and threads that it leaves alive.
///
/// Every other argument calls the `Lab` method of that name: `runs = 200`, `profile = Profile::Ci`,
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
    let arguments = Arguments::parse(arguments)?;
    let mut function: ItemFn = syn::parse2(item)?;
    for attribute in &mut function.attrs {
        attribute.style = AttrStyle::Outer;
    }
    let signature = &function.sig;
    if signature.asyncness.is_none() {
        return Err(Error::new(
            signature.fn_token.span,
            "a lab test must be an `async fn`",
        ));
    }
    if signature.inputs.len() > 1 || !signature.generics.params.is_empty() {
        return Err(Error::new(
            signature.ident.span(),
            "a lab test takes `sim: Sim` or nothing, and no generics",
        ));
    }
    let (name, input, output, body) = (
        &signature.ident,
        &signature.inputs,
        &signature.output,
        &function.block,
    );
    let (lab, settings) = (&arguments.lab, &arguments.settings);
    let search = if input.is_empty() {
        // Each run must panic, and the search as a whole must not.
        let position = function
            .attrs
            .iter()
            .position(|attribute| attribute.path().is_ident("should_panic"));
        let expected = position
            .map(|index| expected_panic(&function.attrs.remove(index)))
            .transpose()?;
        let (runtime, builder) = arguments.runtime(expected)?;
        let check = quote_spanned!(name.span()=> #lab::__private::check_test);
        quote_spanned!(name.span()=> #check(#lab::__private::test_lab() #(#settings)*, #runtime, #builder, #name);)
    } else {
        let parallel = arguments.for_a_scenario()?;
        quote!(#lab::__private::scenario_lab() #parallel #(#settings)* .check(#name);)
    };
    let (attributes, visibility) = (&function.attrs, &function.vis);
    // rstest and test-log may have put one there already.
    let is_marked = attributes.iter().any(|attribute| {
        attribute
            .path()
            .segments
            .last()
            .is_some_and(|last| last.ident == "test")
            && attribute.path().segments.len() != 2
    });
    let marker = (!is_marked).then(|| quote!(#[::core::prelude::v1::test]));
    Ok(quote! {
        #(#attributes)*
        #marker
        #visibility fn #name() {
            // Snapshot tools name their files after the function that they are called in.
            async fn #name(#input) #output #body
            #search
        }
    })
}

fn expected_panic(attribute: &Attribute) -> syn::Result<String> {
    let mut expected = String::new();
    match &attribute.meta {
        Meta::NameValue(pair) => {
            if let Expr::Lit(ExprLit {
                lit: Lit::Str(text),
                ..
            }) = &pair.value
            {
                expected = text.value();
            }
        }
        Meta::List(_) => attribute.parse_nested_meta(|nested| {
            expected = nested.value()?.parse::<LitStr>()?.value();
            Ok(())
        })?,
        Meta::Path(_) => {}
    }
    Ok(expected)
}

#[cfg(test)]
mod tests {
    use super::{TokenStream, expand, quote};

    fn error(arguments: TokenStream, item: TokenStream) -> String {
        expand(arguments, item).unwrap_err().to_string()
    }

    #[test]
    fn mistakes_are_named() {
        let (scenario, plain) = (
            quote! { async fn t(sim: Sim) {} },
            quote! { async fn t() {} },
        );
        assert!(error(quote!(rnus = 3), scenario.clone()).contains("unknown setting"));
        assert!(error(quote!(runs), scenario.clone()).contains("needs a value"));
        assert!(error(quote!(start_paused = true), scenario).contains("no `Sim`"));
        assert!(error(quote!(flavor = "threads"), plain.clone()).contains("multi_thread"));
        assert!(error(quote!(worker_threads = 2), plain).contains("multi_thread"));
        assert!(error(quote!(), quote! { fn t(sim: Sim) {} }).contains("async fn"));
        assert!(error(quote!(), quote! { async fn t(a: Sim, b: Sim) {} }).contains("sim: Sim"));
    }
}
