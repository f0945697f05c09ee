use serde::{Deserialize, Serialize};

use crate::{Backward, Call, DType, Inferred, LayoutRule, Op, Operands, Result, Tensor, Type, TypeError, require};

/// Zeroes elements at random and scales up the others. Inputs: f32 values, and a key, `i64[1]`.
///
/// The mask is a function of the key, `stream` and the element's index, so it is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dropout {
    /// The probability of zeroing an element, below 1.
    pub rate: f32,
    /// The id of the random stream, which distinguishes masks that share a key.
    pub stream: u32,
}

/// The mask of a [`Dropout`] for one key.
#[derive(Clone, Copy, Debug)]
pub struct DropoutMask {
    /// The seeds of the hash of an element's index.
    pub seeds: [u32; 2],
    /// An element is kept if its hash is at least this value.
    pub threshold: u32,
    /// The multiplier of kept elements.
    pub scale: f32,
}

impl Dropout {
    /// The name of the graph input that holds the key of all dropout masks.
    pub const KEY_INPUT_NAME: &str = "dropout_key";

    /// Creates the tensor for that input.
    pub fn make_key_tensor(key: u64) -> Tensor {
        Tensor::new([1], [key.cast_signed()])
    }

    /// Creates the mask for `key`.
    pub fn make_mask(&self, key: &Tensor) -> DropoutMask {
        // The SplitMix64 finalizer.
        let mix = |x: u64| {
            let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
            x ^ x >> 31
        };
        let seed = mix(mix(key.as_slice::<i64>()[0].cast_unsigned()).wrapping_add(self.stream.into()));
        let threshold = (f64::from(self.rate) * 2_f64.powi(32)) as u32;
        DropoutMask { seeds: [seed as u32, (seed >> 32) as u32], threshold, scale: 1.0 / (1.0 - self.rate) }
    }

    pub(super) fn validate(&self, key: &Type) -> Result<(), TypeError> {
        require!((0.0..1.0).contains(&self.rate), "the rate must be at least 0 and below 1");
        require!(*key == Type::new(DType::I64, [1]), "the key must be i64[1]");
        Ok(())
    }
}

impl DropoutMask {
    /// Computes the multiplier of the element at `index`: `scale` or 0.
    pub fn compute_multiplier(&self, index: usize) -> f32 {
        let x = (index as u32).wrapping_mul(0x9e37_79b9).wrapping_add(self.seeds[0]);
        let x = (x ^ x >> 16).wrapping_mul(0x21f0_aaad) ^ self.seeds[1];
        if (x ^ x >> 15).wrapping_mul(0x735a_2d97) >= self.threshold { self.scale } else { 0.0 }
    }
}

impl Op for Dropout {
    const NAME: &str = "dropout";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [x, key] = operands.exactly()?;
        require!(x.dtype == DType::F32, "expected f32");
        self.validate(key).map(|()| vec![x.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (x, mask) = (call.inputs[0].as_slice::<f32>(), self.make_mask(&call.inputs[1]));
        Ok(vec![Tensor::from_fn(call.inputs[0].shape(), |index| x[index] * mask.compute_multiplier(index))])
    }

    fn gradient(&self, backward: &mut Backward<'_>) -> Result<()> {
        let dy = backward.gradient()?;
        backward.accumulate_results(*self, &[dy, backward.inputs[1]])
    }
}
