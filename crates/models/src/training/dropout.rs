//! The dropout sites of a model in training, and each format's settings for their rates.

use tolka_graph::ops::{Attention, Broadcast, Dropout, DropoutAttention};
use tolka_graph::{DType, Dim, Type, Value};

use crate::builder::Builder;
use crate::error::Result;
use crate::factory::Checkpoint;
use crate::formats::Format;
use crate::formats::huggingface::ModelTraits;
use crate::weights::Name;

/// A location in a model where dropout may be applied.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DropoutSite {
    /// The embeddings and the outputs of a transformer's blocks.
    Block,
    /// The hidden layers of a feed-forward block.
    Hidden,
    /// The input of a classifier's last layer.
    Classifier,
    /// The inputs and states of recurrent cells. All the tokens of a batch share one mask.
    Recurrent,
    /// A site with a fixed rate that no setting changes.
    Fixed(f32),
}

/// The dropout rate of each site.
#[derive(Clone, Copy)]
pub struct DropoutRates {
    block: f32,
    hidden: f32,
    attention: f32,
    classifier: f32,
    recurrent: f32,
    source_tokens: f32,
    target_tokens: f32,
}

impl DropoutRates {
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Result<Self> {
        let settings = &checkpoint.settings;
        let rate = |key: &str, default| match settings.get_f32(key, default)? {
            rate if (0.0..1.0).contains(&rate) => Ok(rate),
            rate => Err(settings.make_invalid_error(key, format!("{rate} is not at least 0 and below 1"))),
        };
        if checkpoint.model_type.format == Format::Marian {
            return Ok(Self {
                block: rate("transformer-dropout", 0.0)?,
                hidden: rate("transformer-dropout-ffn", 0.0)?,
                attention: rate("transformer-dropout-attention", 0.0)?,
                classifier: 0.0,
                recurrent: rate("dropout-rnn", 0.0)?,
                source_tokens: rate("dropout-src", 0.0)?,
                target_tokens: rate("dropout-trg", 0.0)?,
            });
        }
        let [block, hidden, attention, classifier] =
            (ModelTraits::from_type_name(checkpoint.model_type.name).read_dropout_rates)(&rate)?;
        Ok(Self { block, hidden, attention, classifier, recurrent: 0.0, source_tokens: 0.0, target_tokens: 0.0 })
    }
}

/// The dropout state of a graph under construction.
pub struct DropoutState {
    rates: DropoutRates,
    key: Option<Value>,
    mask_count: u32,
}

impl DropoutState {
    pub fn new(rates: DropoutRates) -> Self {
        Self { rates, key: None, mask_count: 0 }
    }
}

impl Builder<'_> {
    /// Applies dropout to `x`, if the graph is for training and the rate at `site` is above 0.
    pub fn dropout(&mut self, site: DropoutSite, x: Value) -> Result<Value> {
        let mask_dims = (site == DropoutSite::Recurrent).then(|| vec![self.get_width(x).into()]);
        self.apply_mask(x, mask_dims, |rates| match site {
            DropoutSite::Block => rates.block,
            DropoutSite::Hidden => rates.hidden,
            DropoutSite::Classifier => rates.classifier,
            DropoutSite::Recurrent => rates.recurrent,
            DropoutSite::Fixed(rate) => rate,
        })
    }

    /// In training, drops whole rows of the token embeddings of the stack `scope`.
    pub fn drop_tokens(&mut self, scope: &Name, rows: Value) -> Result<Value> {
        let is_target = scope.is_decoder();
        let mask_dims = vec![self.graph.ty(rows).dims[0].clone(), 1.into()];
        let get_rate = |rates: &DropoutRates| if is_target { rates.target_tokens } else { rates.source_tokens };
        self.apply_mask(rows, Some(mask_dims), get_rate)
    }

    /// Applies `attention`, with dropout on its weights in training.
    pub fn apply_attention(&mut self, attention: Attention, inputs: &[Value]) -> Result<Value> {
        Ok(match self.next_mask(|rates| rates.attention)? {
            Some((dropout, key)) => {
                self.graph.apply(DropoutAttention { attention, dropout }, &[inputs, &[key]].concat())?
            }
            None => self.graph.apply(attention, inputs)?,
        })
    }

    /// If `mask_dims` is set, the mask has those dimensions and is broadcast over `x`.
    fn apply_mask(
        &mut self,
        x: Value,
        mask_dims: Option<Vec<Dim>>,
        rate: impl Fn(&DropoutRates) -> f32,
    ) -> Result<Value> {
        let Some((dropout, key)) = self.next_mask(rate)? else { return Ok(x) };
        let Some(dims) = mask_dims else { return Ok(self.graph.apply(dropout, &[x, key])?) };
        let one = self.graph.scalar(1.0);
        let ones = self.graph.apply(Broadcast { dims }, &[one])?;
        let mask = self.graph.apply(dropout, &[ones, key])?;
        Ok(self.graph.times(x, mask)?)
    }

    fn next_mask(&mut self, rate: impl Fn(&DropoutRates) -> f32) -> Result<Option<(Dropout, Value)>> {
        let Some(state) = self.dropout_state.as_mut().filter(|state| rate(&state.rates) > 0.0) else { return Ok(None) };
        let key =
            state.key.map_or_else(|| self.graph.input(Dropout::KEY_INPUT_NAME, Type::new(DType::I64, [1])), Ok)?;
        (state.key, state.mask_count) = (Some(key), state.mask_count + 1);
        Ok(Some((Dropout { rate: rate(&state.rates), stream: state.mask_count }, key)))
    }
}
