//! The Rust examples of the README and of the pages in `docs/`, as doctests.

#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
mod readme {}

macro_rules! pages {
    ($($page:ident),*) => {
        $(
            #[doc = include_str!(concat!("../docs/", stringify!($page), ".md"))]
            mod $page {}
        )*
    };
}

pages! {
    bundles, convolution, decoding, documents, embedding, factory, gradients, graph, inspecting, languages, layouts,
    lstm, models, recurrent, translating
}
