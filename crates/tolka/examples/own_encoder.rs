//! Registers an encoder that is only an embedding lookup, and embeds each line as the mean of a Marian model's token
//! embeddings.
//!
//!     cargo run --example own_encoder -- fixtures/marian-spm "the red door"

use tolka::Embedder;
use tolka::graph::Value;
use tolka::graph::ops::Lookup;
use tolka::models::{Builder, Checkpoint, Encoder, Factory, Name, Result};

struct BagOfWords {
    table: Name,
    vocab_size: usize,
    embedding_dim: usize,
}

fn build_bag_of_words(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    let table = scope.embeddings(!checkpoint.has(&scope.embeddings(false)));
    let (vocab_size, embedding_dim) = (checkpoint.rows(&table)?, checkpoint.settings.size("dim-emb", 512)?);
    Ok(Box::new(BagOfWords { table, vocab_size, embedding_dim }))
}

impl Encoder for BagOfWords {
    fn words(&self) -> Option<usize> {
        Some(self.vocab_size)
    }

    fn encode(&self, builder: &mut Builder<'_>, _scope: &Name, ids: Value) -> Result<Value> {
        let table = builder.table(&self.table, self.vocab_size, self.embedding_dim)?;
        Ok(builder.graph.apply(Lookup, &[table, ids])?)
    }
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let model = arguments.next().ok_or("usage: own_encoder MODEL LINE…")?;

    let mut factory = Factory::default();
    factory.register_encoder("bag-of-words", build_bag_of_words);
    let builder = Embedder::builder(model).factory(factory);
    let embedder = builder.option("encoder-type", "bag-of-words").option("pooler-type", "mean").build()?;
    for embedding in embedder.embed(arguments)? {
        println!("{:.3?}", embedding.vector);
    }
    Ok(())
}
