//! Marian's options for its recurrent types and blocks, with Marian's defaults.

use std::rc::Rc;

use tolka_graph::ops::Pooling;

use super::blocks::RecurrentBlock;
use super::cell::{Cell, CellKind};
use super::characters::CharacterEncoder;
use super::decoder::RecurrentDecoder;
use super::encoder::{Directions, RecurrentEncoder};
use super::projection::NormStyle;
use crate::Usage;
use crate::error::Result;
use crate::factory::{Checkpoint, Decoder, Encoder, ModelType, PartConstructor, Pooler};
use crate::formats::marian::{BASE_TYPE, create_embedding, create_output_layer, nematus, transformer};
use crate::settings::{MAX_LAYERS, MAX_SIZE, Settings};
use crate::transformer::AutoregressiveBlock;
use crate::weights::Name;

const S2S: ModelType =
    ModelType { name: "s2s", encoders: &[("encoder", create_encoder)], decoder: Some(create_decoder), ..BASE_TYPE };
const FIRST_TOKEN_POOLER: Option<PartConstructor<dyn Pooler>> = Some(|_, _| Ok(Box::new(Pooling::First)));
const LASER: ModelType = ModelType { name: "laser", encoders: &[("encoder", create_laser_encoder)], ..BASE_TYPE };

pub const TYPES: &[ModelType] = &[
    ModelType { pooler: FIRST_TOKEN_POOLER, ..S2S },
    ModelType { name: "amun", storage: nematus::STORAGE, ..S2S },
    ModelType { name: "nematus", storage: nematus::STORAGE, ..S2S },
    ModelType { name: "transformer_s2s", encoders: &[("encoder", transformer::create_encoder)], ..S2S },
    ModelType { name: "lm", encoders: &[], ..S2S },
    ModelType { name: "multi-s2s", encoders: &[("encoder1", create_encoder), ("encoder2", create_encoder)], ..S2S },
    ModelType {
        name: "shared-multi-s2s",
        encoders: &[("encoder", create_encoder), ("encoder", create_encoder)],
        ..S2S
    },
    ModelType {
        name: "char-s2s",
        encoders: &[("encoder", create_character_encoder)],
        pooler: FIRST_TOKEN_POOLER,
        ..S2S
    },
    ModelType { pooler: Some(|_, _| Ok(Box::new(Pooling::Max))), ..LASER },
    ModelType { name: "laser-sim", pooler: Some(create_laser_sim_pooler), ..LASER },
];

/// An upper bound on the token count of a convolution kernel or a pooling window.
const MAX_WINDOW_SIZE: usize = 1024;

fn create_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    Ok(Box::new(create_recurrent_encoder(checkpoint, scope)?))
}

fn create_laser_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    let directions = Directions::ConcatPerLayer { cell_name: checkpoint.settings.get_string("enc-cell", "gru")? };
    Ok(Box::new(RecurrentEncoder { directions, ..create_recurrent_encoder(checkpoint, scope)? }))
}

fn create_laser_sim_pooler(checkpoint: &Checkpoint, _: &Name) -> Result<Box<dyn Pooler>> {
    let computes_similarity =
        checkpoint.usage == Usage::Similarity || checkpoint.settings.get_flag("compute-similarity")?;
    Ok(Box::new(if computes_similarity { Pooling::Max } else { Pooling::First }))
}

fn create_recurrent_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<RecurrentEncoder> {
    let settings = &checkpoint.settings;
    let cell = read_cell(settings, "enc-cell", settings.size("dim-rnn", 1024)?)?;
    Ok(RecurrentEncoder {
        embedding: create_embedding(checkpoint, scope)?,
        cell,
        directions: match &*settings.get_string("enc-type", "bidirectional")? {
            "bidirectional" => Directions::Bidirectional,
            "alternating" => Directions::Alternating,
            _ => Directions::BiUnidirectional,
        },
        layer_count: settings.get_count("enc-depth", 1, MAX_LAYERS)?,
        cell_depth: read_cell_depth(settings, cell, "enc-cell-depth", [1, 1])?,
        has_skip_connections: settings.get_flag("skip")?,
    })
}

fn create_character_encoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Encoder>> {
    let settings = &checkpoint.settings;
    let sizes = |key, default: [usize; 8], limit| match settings.get_list::<usize>(key)? {
        sizes if sizes.is_empty() => Ok(default.to_vec()),
        sizes if sizes.iter().all(|size| (1..=limit).contains(size)) => Ok(sizes),
        _ => Err(settings.make_invalid_error(key, format!("each must be between 1 and {limit}"))),
    };
    let kernel_sizes = sizes("char-conv-filters-widths", [1, 2, 3, 4, 5, 6, 7, 8], MAX_WINDOW_SIZE)?;
    let filter_counts = sizes("char-conv-filters-num", [200, 200, 250, 250, 300, 300, 300, 300], MAX_SIZE)?;
    if kernel_sizes.len() != filter_counts.len() {
        return Err(settings
            .make_invalid_error("char-conv-filters-num", format!("it needs a number for each of {kernel_sizes:?}")));
    }
    Ok(Box::new(CharacterEncoder {
        convolutions: kernel_sizes.into_iter().zip(filter_counts).collect(),
        stride: settings.get_count("char-stride", 5, MAX_WINDOW_SIZE)?,
        highway_count: settings.get("char-highway")?.unwrap_or(4),
        recurrent: create_recurrent_encoder(checkpoint, scope)?,
    }))
}

fn create_decoder(checkpoint: &Checkpoint, scope: &Name) -> Result<Box<dyn Decoder>> {
    let Checkpoint { settings, model_type, .. } = checkpoint;
    let cell = read_cell(settings, "dec-cell", settings.size("dim-rnn", 1024)?)?;
    let (layer_count, has_context) = (settings.get_count("dec-depth", 1, MAX_LAYERS)?, !model_type.encoders.is_empty());
    let base_cell_depth = read_cell_depth(settings, cell, "dec-cell-base-depth", [2, 1 + usize::from(has_context)])?;
    if has_context && base_cell_depth == 1 {
        return Err(settings.make_invalid_error("dec-cell-base-depth", "attention needs at least 2 cells"));
    }
    let embedding = create_embedding(checkpoint, scope)?;
    let output_names = ["Wt", "W", "b"].map(|suffix| scope.join("ff_logit_l2").join(suffix));
    Ok(Box::new(RecurrentDecoder {
        output: create_output_layer(checkpoint, &embedding, output_names)?,
        embedding,
        cell,
        layer_count,
        base_cell_depth,
        high_cell_depth: if layer_count == 1 {
            1
        } else {
            read_cell_depth(settings, cell, "dec-cell-high-depth", [1, 1])?
        },
        has_skip_connections: settings.get_flag("skip")?,
        norm_style: match (cell.layer_norm, model_type.name) {
            (false, _) => NormStyle::None,
            (true, "nematus") => NormStyle::Nematus,
            (true, _) => NormStyle::Marian,
        },
    }))
}

/// Creates the block that replaces self-attention in a transformer's decoder, if the settings select one.
pub fn create_autoregressive_block(settings: &Settings) -> Result<Option<Rc<dyn AutoregressiveBlock>>> {
    let key = "transformer-decoder-autoreg";
    Ok(Some(match &*settings.get_string(key, "self-attention")? {
        "self-attention" => return Ok(None),
        "rnn" => Rc::new(RecurrentBlock::Cell {
            cell: read_cell(settings, "dec-cell", settings.size("dim-emb", 512)?)?,
            has_projection: settings.get_flag("transformer-rnn-projection")?,
        }),
        "average-attention" => Rc::new(RecurrentBlock::Average {
            hidden_dim: settings.size("transformer-dim-aan", 2048)?,
            layer_count: settings.get_count("transformer-aan-depth", 2, MAX_LAYERS)?,
            activation: transformer::read_activation(settings, "transformer-aan-activation")?,
            gated: !settings.get_flag("transformer-aan-nogate")?,
        }),
        _ => return Err(settings.make_unsupported_error(key)),
    }))
}

fn read_cell(settings: &Settings, key: &str, width: usize) -> Result<Cell> {
    let name =
        settings.get_string(key, if settings.get_string("type", "")? == "nematus" { "gru-nematus" } else { "gru" })?;
    let kind = match &*name {
        "gru" | "mgru" => CellKind::Gru,
        "gru-nematus" => CellKind::GruNematus,
        "lstm" | "mlstm" => CellKind::Lstm,
        "tanh" => CellKind::Tanh,
        "relu" => CellKind::Relu,
        "sru" => CellKind::Sru,
        "ssru" => CellKind::Ssru,
        _ => return Err(settings.make_unsupported_error(key)),
    };
    Ok(Cell {
        kind,
        width,
        layer_norm: settings.get_flag("layer-normalization")?,
        multiplicative: name.starts_with('m'),
    })
}

/// Reads the number of cells in a deep transition, of which the first `input_count` receive an input.
fn read_cell_depth(settings: &Settings, cell: Cell, key: &str, [default, input_count]: [usize; 2]) -> Result<usize> {
    match settings.get_count(key, default, MAX_LAYERS)? {
        cell_depth if cell_depth > input_count && cell.needs_input() => Err(settings.make_invalid_error(
            key,
            format!("this kind of cell needs an input, which only {input_count} of {cell_depth} have"),
        )),
        cell_depth => Ok(cell_depth),
    }
}
