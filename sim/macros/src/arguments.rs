//! The attribute's arguments: the lab's settings, and those of `#[tokio::test]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, LitStr, Meta, Token};

const SETTINGS: &[&str] = &[
    "allow",
    "allow_at",
    "allow_service",
    "exhaustive",
    "grace",
    "horizon",
    "isolate",
    "jobs",
    "must_reach",
    "name",
    "parallel",
    "profile",
    "runs",
    "seed",
    "spin_limit",
    "stop_after",
    "stop_within",
    "time",
    "watchdog",
];
/// These make sense only for a test with no `Sim`.
const OF_A_TEST: &[&str] = &["leaks", "start_paused", "unhandled_panic", "worker_threads"];

pub(crate) struct Arguments {
    /// The path of the `lastorders` crate.
    pub(crate) lab: TokenStream,
    /// A call of a `Lab` method for each.
    pub(crate) settings: Vec<TokenStream>,
    /// It names the search, and a test's runtime too.
    name: Option<TokenStream>,
    flavor: Option<LitStr>,
    of_a_test: Vec<(String, TokenStream)>,
}

impl Arguments {
    pub(crate) fn parse(tokens: TokenStream) -> syn::Result<Self> {
        let mut arguments = Self {
            lab: quote!(::lastorders),
            settings: Vec::new(),
            name: None,
            flavor: None,
            of_a_test: Vec::new(),
        };
        for argument in Punctuated::<Meta, Token![,]>::parse_terminated.parse2(tokens)? {
            let path = argument.path();
            let value = match &argument {
                Meta::NameValue(pair) => Ok(pair.value.to_token_stream()),
                Meta::List(list) => Ok(list.tokens.clone()),
                Meta::Path(_) => Err(Error::new(
                    path.span(),
                    "this setting needs a value, as in `runs = 200`",
                )),
            };
            match &*path.to_token_stream().to_string() {
                // The lab's own copy of tokio is the same crate, whatever the project calls it.
                "crate" => {}
                "lab" => arguments.lab = syn::parse2::<LitStr>(value?)?.parse()?,
                "flavor" => arguments.flavor = Some(syn::parse2(value?)?),
                name if OF_A_TEST.contains(&name) => {
                    arguments.of_a_test.push((name.to_owned(), value?))
                }
                name if SETTINGS.contains(&name) => {
                    let value = value?;
                    if name == "name" {
                        arguments.name = Some(value.clone());
                    }
                    arguments
                        .settings
                        .push(quote_spanned!(argument.span()=> .#path(#value)));
                }
                _ => {
                    let known = [SETTINGS, &["flavor"], OF_A_TEST].concat().join(", ");
                    return Err(Error::new(
                        path.span(),
                        format!("unknown setting; expected one of: {known}"),
                    ));
                }
            }
        }
        Ok(arguments)
    }

    fn get(&self, name: &str) -> Option<&TokenStream> {
        self.of_a_test
            .iter()
            .find(|(known, _)| known == name)
            .map(|(_, value)| value)
    }

    /// Whether the flavor is `multi_thread`, and whether it is `local`.
    fn flavor(&self) -> syn::Result<(bool, bool)> {
        match self.flavor.as_ref().map(LitStr::value).as_deref() {
            None | Some("current_thread") => Ok((false, false)),
            Some("multi_thread") => Ok((true, false)),
            Some("local") => Ok((false, true)),
            Some(_) => Err(Error::new(
                self.flavor.span(),
                "expected `current_thread`, `multi_thread` or `local`",
            )),
        }
    }

    /// The setting that a scenario's flavor stands for.
    pub(crate) fn for_a_scenario(&self) -> syn::Result<Option<TokenStream>> {
        if let Some((name, value)) = self
            .of_a_test
            .iter()
            .find(|(name, _)| name != "worker_threads")
        {
            return Err(Error::new(
                value.span(),
                format!("`{name}` is only for a test with no `Sim`"),
            ));
        }
        Ok(self.flavor()?.0.then(|| quote!(.parallel(true))))
    }

    /// The description of a test's runtime, and the function that begins to build it.
    pub(crate) fn runtime(
        &self,
        should_panic: Option<String>,
    ) -> syn::Result<(TokenStream, TokenStream)> {
        let (lab, (is_multi_thread, is_local)) = (&self.lab, self.flavor()?);
        let runtime = quote!(#lab::__private::tokio::runtime);
        let mut steps = Vec::new();
        let new = match (is_multi_thread, self.get("worker_threads")) {
            (false, Some(_)) => {
                return Err(Error::new(
                    Span::call_site(),
                    "`worker_threads` needs `flavor = \"multi_thread\"`",
                ));
            }
            (false, None) => quote!(new_current_thread),
            (true, count) => {
                steps.extend(count.map(|count| quote!(worker_threads(#count))));
                quote!(new_multi_thread)
            }
        };
        steps.extend(
            self.get("start_paused")
                .map(|paused| quote!(start_paused(#paused))),
        );
        if self
            .get("unhandled_panic")
            .is_some_and(|how| how.to_string().contains("shutdown_runtime"))
        {
            steps.push(quote!(unhandled_panic(#runtime::UnhandledPanic::ShutdownRuntime)));
        }
        steps.extend(self.name.as_ref().map(|name| quote!(name(#name))));
        let leaks = self.get("leaks").cloned().unwrap_or(quote!(false));
        let should_panic = should_panic.map_or(quote!(None), |expected| quote!(Some(#expected)));
        let description = quote!(#lab::__private::Runtime {
            is_multi_thread: #is_multi_thread,
            is_local: #is_local,
            leaks: #leaks,
            should_panic: ::core::option::Option::#should_panic,
        });
        let builder = quote!(|| {
            #[allow(unused_mut)]
            let mut builder = #runtime::Builder::#new();
            #(builder.#steps;)*
            builder
        });
        Ok((description, builder))
    }
}
