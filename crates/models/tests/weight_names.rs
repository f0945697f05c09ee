//! A program's own part can request a weight by role in every format, or by its literal tensor name.

use std::path::Path;

use tolka_graph::Value;
use tolka_graph::ops::Lookup;
use tolka_models::{Block, Builder, Checkpoint, Description, Encoder, Factory, Name, Result, Usage, WeightRole};

/// Looks up each id in the square matrix `name`.
struct MatrixEncoder {
    name: Name,
    width: usize,
    vocab_size: usize,
}

fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    let name = match checkpoint.settings.get::<String>("literal-name")? {
        Some(literal_name) => Name::SHARED.join(literal_name),
        None => scope.with_layer(0).with_role(WeightRole::AttentionOutput(Block::SelfAttention)),
    };
    let vocab_size = checkpoint.rows(&scope.embeddings(!checkpoint.has(&scope.embeddings(false))))?;
    Ok(Box::new(MatrixEncoder { width: checkpoint.rows(&name)?, name, vocab_size }))
}

impl Encoder for MatrixEncoder {
    fn words(&self) -> Option<usize> {
        Some(self.vocab_size)
    }

    fn encode(&self, builder: &mut Builder<'_>, _: &Name, ids: Value) -> Result<Value> {
        let table = builder.table(&self.name, self.width, self.width)?;
        Ok(builder.graph.apply(Lookup, &[table, ids])?)
    }
}

/// Returns the name of the tensor that the custom encoder loads from `fixture`.
fn find_loaded_name(fixture: &str, literal_name: Option<&str>) -> Result<String> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures").join(fixture);
    let mut description = Description::new(path, Usage::Scoring);
    description.options.insert("encoder-type".into(), "matrix".into());
    description.options.insert("literal-name".into(), literal_name.into());
    let model = Factory::default().register_encoder("matrix", create_encoder).open(&description)?;
    Ok(model.parameters[0].name.clone())
}

#[test]
fn role_resolves_to_tensor_name_of_each_format() {
    assert_eq!(find_loaded_name("marian-spm", None).unwrap(), "encoder_l1_self_Wo");
    assert_eq!(find_loaded_name("hf-marian", None).unwrap(), "model.encoder.layers.0.self_attn.out_proj.weight");
}

#[test]
fn literal_name_is_tensor_name_in_file() {
    let name = "model.encoder.layers.0.self_attn.k_proj.weight";
    assert_eq!(find_loaded_name("hf-marian", Some(name)).unwrap(), name);
    let error = find_loaded_name("hf-marian", Some("absent.weight")).unwrap_err().to_string();
    assert!(error.contains("absent.weight"), "{error}");
}
