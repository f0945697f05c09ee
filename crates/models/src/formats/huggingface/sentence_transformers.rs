//! What sentence-transformers adds to an encoder: `modules.json` lists the steps from the encoder states to an
//! embedding.
//!
//! Without that file, the states are mean-pooled and not normalized, as in that library.

use serde::Deserialize;
use tolka_formats::{Package, Weights};
use tolka_graph::ops::{Activation, Binary, Concat, Norm, Pool, Pooling, Unary};
use tolka_graph::{Tensor, Value};

use super::read_settings_or_empty;
use crate::builder::Builder;
use crate::error::{Error, Result};
use crate::factory::{Checkpoint, Pooler};
use crate::layers::Dense;
use crate::settings::Settings;
use crate::weights::{Name, WeightRole};
use crate::{Preprocessing, ScoreActivation, Spec};

const MODULES_FILE: &str = "modules.json";
const MODEL_CONFIG_FILE: &str = "config_sentence_transformers.json";
/// PyTorch's `normalize` clamps the norm to at least 1e-12.
const MIN_SQUARED_NORM: f32 = 1e-24;

/// In the order in which their vectors are concatenated: each mode's boolean key, its name in newer files, and the
/// mode.
const POOLING_MODES: [(&str, &str, PoolingMode); 5] = [
    ("pooling_mode_cls_token", "cls", PoolingMode::Plain(Pooling::First)),
    ("pooling_mode_max_tokens", "max", PoolingMode::Plain(Pooling::Max)),
    ("pooling_mode_mean_tokens", "mean", PoolingMode::Plain(Pooling::Mean)),
    ("pooling_mode_mean_sqrt_len_tokens", "mean_sqrt_len_tokens", PoolingMode::MeanSqrtLen),
    ("pooling_mode_lasttoken", "lasttoken", PoolingMode::Plain(Pooling::Last)),
];

#[derive(Clone, Copy, PartialEq)]
enum PoolingMode {
    Plain(Pooling),
    /// The sum, divided by the square root of the token count.
    MeanSqrtLen,
}

/// A module that follows pooling.
enum PostPoolingStep {
    /// The first field is the index of the module in `modules.json`.
    Dense(usize, Dense, Option<Activation>),
    Normalize,
}

struct ModulePipeline {
    modes: Vec<PoolingMode>,
    excludes_prompt: bool,
    steps: Vec<PostPoolingStep>,
}

#[derive(Deserialize)]
struct Module {
    path: String,
    #[serde(rename = "type")]
    class: String,
}

impl Module {
    /// Returns the class name, if the class belongs to sentence-transformers.
    fn get_class_name(&self) -> Option<&str> {
        self.class.strip_prefix("sentence_transformers.")?.rsplit('.').next()
    }

    fn read_settings(&self, package: &Package) -> Result<Settings> {
        let name = format!("{}/config.json", self.path);
        Ok(Settings::new(package.get_path(&name), package.read_json(&name)?))
    }

    fn make_unsupported_error(&self, package: &Package, module_index: usize) -> Error {
        let Self { path, class } = self;
        Error::unsupported(
            &package.get_path(MODULES_FILE),
            format!("{class} in the directory {path:?}, as module {module_index},"),
        )
    }
}

fn read_modules(package: &Package) -> Result<Option<Vec<Module>>> {
    Ok(package.contains(MODULES_FILE).then(|| package.read_json(MODULES_FILE)).transpose()?)
}

/// Adds the weights of the dense modules to those of the encoder.
pub fn include_weights(package: &Package, weights: &mut Weights) -> Result<()> {
    for (module_index, module) in read_modules(package)?.unwrap_or_default().iter().enumerate() {
        if module.get_class_name() == Some("Dense") {
            weights.extend_with_prefix(
                &format!("{module_index}."),
                super::open_weights(package, &format!("{}/", module.path))?,
            );
        }
    }
    Ok(())
}

/// Extracts `Tanh` from `torch.nn.modules.activation.Tanh`.
fn parse_torch_class(path: &str) -> Option<&str> {
    path.strip_prefix("torch.nn.")?.rsplit('.').next()
}

pub fn create_pooler(checkpoint: &Checkpoint, _: &Name) -> Result<Box<dyn Pooler>> {
    Ok(Box::new(ModulePipeline::read(&checkpoint.package)?))
}

impl ModulePipeline {
    fn read(package: &Package) -> Result<Self> {
        let mut pipeline =
            Self { modes: vec![PoolingMode::Plain(Pooling::Mean)], excludes_prompt: false, steps: Vec::new() };
        let Some(modules) = read_modules(package)? else { return Ok(pipeline) };
        for (module_index, module) in modules.iter().enumerate() {
            match (module_index, module.get_class_name()) {
                (0, Some("Transformer")) if module.path.is_empty() => {}
                (1, Some("Pooling")) => {
                    let settings = module.read_settings(package)?;
                    pipeline.modes = read_pooling_modes(&settings)?;
                    pipeline.excludes_prompt = settings.get("include_prompt")? == Some(false);
                }
                (2.., Some("Dense")) => {
                    pipeline.steps.push(create_dense_step(module_index, &module.read_settings(package)?)?)
                }
                (2.., Some("Normalize")) => pipeline.steps.push(PostPoolingStep::Normalize),
                (2.., Some("Dropout")) => {}
                _ => return Err(module.make_unsupported_error(package, module_index)),
            }
        }
        if modules.len() < 2 {
            return Err(Error::invalid(&package.get_path(MODULES_FILE), "it lists no Pooling module"));
        }
        Ok(pipeline)
    }
}

fn read_pooling_modes(settings: &Settings) -> Result<Vec<PoolingMode>> {
    settings.reject_enabled(&["pooling_mode_weightedmean_tokens"])?;
    let find_mode = |name: String| POOLING_MODES.iter().find(|mode| mode.1 == name).map(|mode| mode.2);
    let modes: Option<Vec<_>> = settings.get_list("pooling_mode")?.into_iter().map(find_mode).collect();
    let mut modes = modes.ok_or_else(|| settings.make_unsupported_error("pooling_mode"))?;
    if modes.is_empty() {
        for (key, _, mode) in POOLING_MODES {
            modes.extend(settings.get(key)?.unwrap_or(mode == PoolingMode::Plain(Pooling::Mean)).then_some(mode));
        }
    }
    if modes.is_empty() {
        Err(settings.make_invalid_error("pooling_mode", "no pooling mode is enabled"))
    } else {
        Ok(modes)
    }
}

fn create_dense_step(module_index: usize, settings: &Settings) -> Result<PostPoolingStep> {
    let key = "activation_function";
    let activation = match parse_torch_class(&settings.get_string(key, "torch.nn.Tanh")?) {
        Some("Identity") => None,
        Some("Tanh") => Some(Activation::Tanh),
        Some("ReLU") => Some(Activation::Relu),
        Some("GELU") => Some(Activation::Gelu),
        Some("SiLU") => Some(Activation::Swish),
        Some("Sigmoid") => Some(Activation::Sigmoid),
        _ => return Err(settings.make_unsupported_error(key)),
    };
    settings.reject_enabled(&["use_residual"])?;
    for key in ["module_input_name", "module_output_name"] {
        settings.reject_unless(key, |name| name == "sentence_embedding")?;
    }
    let dense =
        Dense { output_dim: settings.size("out_features", 0)?, has_bias: settings.get("bias")?.unwrap_or(true) };
    Ok(PostPoolingStep::Dense(module_index, dense, activation))
}

impl Pooler for ModulePipeline {
    fn pool(&self, builder: &mut Builder<'_>, scope: &Name, context: Value) -> Result<Value> {
        let parts = self.modes.iter().map(|mode| mode.apply(builder, context)).collect::<Result<Vec<_>>>()?;
        let pooled = if let [only] = parts[..] { only } else { builder.graph.apply(Concat { axis: 1 }, &parts)? };
        self.steps.iter().try_fold(pooled, |x, step| step.apply(builder, scope, x))
    }
}

impl PoolingMode {
    fn apply(self, Builder { graph, .. }: &mut Builder<'_>, context: Value) -> Result<Value> {
        let Self::Plain(pooling) = self else {
            // The token count is computed by sum pooling, so that it also accumulates over the windows of a long text.
            let (zero, one) = (graph.scalar(0.0), graph.scalar(1.0));
            let zeros = graph.times(context, zero)?;
            let ones = graph.plus(zeros, one)?;
            let [sum, count] = [context, ones].map(|x| graph.apply(Pool { pooling: Pooling::Sum }, &[x]));
            let sqrt_count = graph.apply(Unary::Sqrt, &[count?])?;
            return Ok(graph.apply(Binary::Div, &[sum?, sqrt_count])?);
        };
        Ok(graph.apply(Pool { pooling }, &[context])?)
    }
}

impl PostPoolingStep {
    fn apply(&self, builder: &mut Builder<'_>, scope: &Name, x: Value) -> Result<Value> {
        Ok(match *self {
            Self::Dense(module_index, dense, activation) => {
                let name = scope.with_layer(module_index).with_role(WeightRole::PoolerDense);
                let preactivation = dense.apply(builder, &name, x)?;
                activation.map_or(Ok(preactivation), |activation| builder.graph.apply(activation, &[preactivation]))?
            }
            // RMS norm yields an L2 norm of `sqrt(width)`, which the scale cancels.
            Self::Normalize => {
                let width = builder.get_width(x);
                let scale = Tensor::from_fn([width], |_| (width as f32).sqrt().recip());
                let scale = builder.graph.constant("unit_length", scale);
                builder.graph.apply(Norm { center: false, epsilon: MIN_SQUARED_NORM / width as f32 }, &[x, scale])?
            }
        })
    }
}

/// Reads the activation that a cross-encoder's files name. Versions of the library have saved it in three locations.
pub fn read_activation(Checkpoint { package, settings, .. }: &Checkpoint) -> Result<Option<ScoreActivation>> {
    let model = read_settings_or_empty(package, MODEL_CONFIG_FILE)?;
    if model.get_string("model_type", "")? == "CrossEncoder" {
        model.reject_enabled(&["default_prompt_name"])?;
    }
    // The newest comes first: the file, its key, and a JSON pointer within that key's value.
    let locations = [
        (&model, "activation_fn", ""),
        (settings, "sentence_transformers", "/activation_fn"),
        (settings, "sbert_ce_default_activation_function", ""),
    ];
    for (file, key, pointer) in locations {
        let Some(function) = file.get_raw(key).and_then(|value| value.pointer(pointer)) else { continue };
        return match function.as_str().and_then(parse_torch_class) {
            Some("Identity") => Ok(Some(ScoreActivation::Logit)),
            Some("Sigmoid") => Ok(Some(ScoreActivation::Sigmoid)),
            Some("Softmax") => Ok(Some(ScoreActivation::Softmax)),
            Some("Tanh") => Ok(Some(ScoreActivation::Tanh)),
            _ => Err(file.make_unsupported_error(key)),
        };
    }
    Ok(None)
}

/// Sets the preprocessing and the similarity metric in `spec`. The encoder has `position_count` positions.
pub fn update_spec(checkpoint: &Checkpoint, spec: &mut Spec, position_count: usize) -> Result<()> {
    let package = &checkpoint.package;
    let encoder = read_settings_or_empty(package, "sentence_bert_config.json")?;
    encoder.reject_enabled(&[
        "model_args",
        "tokenizer_args",
        "config_args",
        "model_kwargs",
        "processor_kwargs",
        "config_kwargs",
    ])?;
    encoder.reject_enabled(&["processing_kwargs", "query_length", "document_length", "query_expansion"])?;
    if encoder.get_raw("max_seq_length").is_some() {
        spec.max_positions = Some(encoder.size("max_seq_length", 0)?.min(position_count));
    }
    let model = read_settings_or_empty(package, MODEL_CONFIG_FILE)?;
    model.reject_enabled(&["truncate_dim"])?;
    model.reject_unless("model_type", |kind| kind == "SentenceTransformer")?;
    spec.metric = model.get("similarity_fn_name")?.unwrap_or_default();
    spec.preprocessing = Preprocessing {
        trims_whitespace: true,
        lowercases: encoder.get_flag("do_lower_case")?,
        prompts: model.get("prompts")?.unwrap_or_default(),
        default_prompt: model.get("default_prompt_name")?,
        excludes_prompt: ModulePipeline::read(package)?.excludes_prompt,
    };
    Ok(())
}
