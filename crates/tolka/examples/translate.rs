//! Translates its arguments: `cargo run --release --example translate -- "The house is small."`

use tolka::Translator;

fn main() -> tolka::Result<()> {
    let translator = Translator::builder("google-t5/t5-small").to("de").build()?;
    for translation in translator.translate(std::env::args().skip(1))? {
        println!("{} ({:.2})", translation.text, translation.score);
    }
    Ok(())
}
