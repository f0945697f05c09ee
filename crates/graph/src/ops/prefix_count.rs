use serde::{Deserialize, Serialize};

use crate::{Call, Continuation, DType, Dim, Inferred, LayoutRule, Op, Operands, Result, Tensor, Value, require};

/// For each of the ids `i32 [~name]`, counts the matching ids that precede it in its sequence, such as separators.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrefixCount {
    /// The id to count, or `None` to count every token.
    pub id: Option<i32>,
    /// The value at which the count saturates.
    pub max_count: u32,
}

impl Op for PrefixCount {
    const NAME: &str = "prefix_count";

    fn infer(&self, operands: Operands<'_>) -> Inferred {
        let [ids] = operands.exactly()?;
        require!(ids.dtype == DType::I32 && matches!(ids.dims[..], [Dim::Ragged(_)]), "expected ragged ids of i32");
        Ok(vec![ids.clone()])
    }

    fn layouts(&self) -> LayoutRule {
        LayoutRule::inherit_leading(1)
    }

    fn reference(&self, call: &mut Call<'_>) -> Result<Vec<Tensor>> {
        let (sequences, mut counts) = (call.extents.sequences(&call.types[0].dims[0])?, Vec::new());
        for sequence in 0..sequences.len() {
            let mut count = 0;
            for &id in &call.inputs[0].as_slice::<i32>()[sequences.token_range(sequence)] {
                counts.push(count.min(self.max_count) as i32);
                count += u32::from(self.id.is_none_or(|counted| counted == id));
            }
        }
        Ok(vec![Tensor::new([counts.len()], counts)])
    }

    fn continuation(&self, _: Continuation<'_>) -> Result<Option<Vec<Value>>> {
        Err(Continuation::make_error("a prefix count has no cached state"))
    }
}
