//! The layout of [`SamplingRules`] in a row of the op's `rules` input.

use bytemuck::{Pod, Zeroable};

use super::{Sampling, SamplingError, SamplingRules};

/// The `forced_id` of a row that forces no token. It is -1 as an i32.
const NO_TOKEN: u32 = u32::MAX;

/// The position of a list of token ids in the op's `lists` input.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ListRange {
    start: u32,
    len: u32,
}

/// Defines `EncodedSamplingRules` and `SamplingRules::ENCODED_FIELDS`, and asserts each field's byte offset.
macro_rules! define_layout {
    ($($offset:literal => $field:ident: $ty:ty,)*) => {
        /// The fixed-size part of [`SamplingRules`]. A flag is 0 or 1.
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(C)]
        struct EncodedSamplingRules {
            $($field: $ty,)*
        }

        $(const _: () = assert!(std::mem::offset_of!(EncodedSamplingRules, $field) == $offset);)*

        impl SamplingRules<'_> {
            /// The name, byte offset and byte size of each field of an encoded row. A backend that reads the rows in
            /// another language checks its own declaration against these.
            pub const ENCODED_FIELDS: &'static [(&'static str, usize, usize)] =
                &[$((stringify!($field), std::mem::offset_of!(EncodedSamplingRules, $field), size_of::<$ty>())),*];
        }
    };
}

define_layout! {
    0 => candidate_ids: ListRange,
    8 => banned_ids: ListRange,
    16 => penalized_ids: ListRange,
    24 => result_count: u32,
    28 => top_k: u32,
    32 => forced_id: u32,
    // The low half comes first. Rows are aligned to only 4 bytes.
    36 => rng_key: [u32; 2],
    44 => repetition_penalty: f32,
    48 => temperature: f32,
    52 => top_p: f32,
    56 => epsilon: f32,
    60 => penalize_logits: u32,
    64 => returns_logits: u32,
    68 => is_sampling: u32,
    72 => temperature_last: u32,
}

impl<'a> SamplingRules<'a> {
    /// The number of integers in an encoded row.
    pub const ENCODED_LEN: usize = size_of::<EncodedSamplingRules>() / size_of::<u32>();

    /// Encodes one row of the op's input `rules`, and appends the id lists to `lists`.
    pub fn encode(&self, lists: &mut Vec<u32>) -> [u32; SamplingRules::ENCODED_LEN] {
        let mut append_list = |ids: &[u32]| {
            let range = ListRange { start: lists.len() as u32, len: ids.len() as u32 };
            lists.extend_from_slice(ids);
            range
        };
        let saturate = |size: usize| u32::try_from(size).unwrap_or(u32::MAX);
        let Sampling { temperature, top_k, top_p, epsilon, temperature_last } = self.sampling.unwrap_or_default();
        bytemuck::cast(EncodedSamplingRules {
            candidate_ids: append_list(self.candidate_ids),
            banned_ids: append_list(self.banned_ids),
            penalized_ids: append_list(self.penalized_ids),
            result_count: saturate(self.result_count),
            top_k: saturate(top_k),
            forced_id: self.forced_id.unwrap_or(NO_TOKEN),
            rng_key: [self.rng_key as u32, (self.rng_key >> 32) as u32],
            repetition_penalty: self.repetition_penalty,
            temperature,
            top_p,
            epsilon,
            penalize_logits: self.penalize_logits.into(),
            returns_logits: self.returns_logits.into(),
            is_sampling: self.sampling.is_some().into(),
            temperature_last: temperature_last.into(),
        })
    }

    /// Decodes a row of [`ENCODED_LEN`](Self::ENCODED_LEN) integers, and validates it against `vocab_size` and
    /// `max_top_k`.
    pub(super) fn decode(
        row: &[u32],
        lists: &'a [u32],
        vocab_size: usize,
        max_top_k: usize,
    ) -> Result<Self, SamplingError> {
        let encoded: &EncodedSamplingRules = bytemuck::from_bytes(bytemuck::cast_slice(row));
        let get_list = |ListRange { start, len }| {
            let list = lists.get(start as usize..).and_then(|rest| rest.get(..len as usize));
            let is_valid = |ids: &&[u32]| {
                ids.is_sorted_by(|a, b| a < b) && ids.last().is_none_or(|&id| (id as usize) < vocab_size)
            };
            list.filter(is_valid).ok_or(SamplingError::InvalidTokenList { vocab_size })
        };
        let sampling = (encoded.is_sampling != 0).then_some(Sampling {
            temperature: encoded.temperature,
            top_k: encoded.top_k as usize,
            top_p: encoded.top_p,
            epsilon: encoded.epsilon,
            temperature_last: encoded.temperature_last != 0,
        });
        sampling.iter().try_for_each(Sampling::validate)?;
        let result_count = encoded.result_count as usize;
        if result_count > max_top_k {
            return Err(SamplingError::TooManyResults { result_count, max_top_k });
        }
        let forced_id = Some(encoded.forced_id).filter(|&id| id != NO_TOKEN);
        if let Some(forced_id) = forced_id.filter(|&id| id as usize >= vocab_size) {
            return Err(SamplingError::ForcedIdOutOfRange { forced_id, vocab_size });
        }
        Ok(Self {
            result_count,
            forced_id,
            candidate_ids: get_list(encoded.candidate_ids)?,
            banned_ids: get_list(encoded.banned_ids)?,
            penalized_ids: get_list(encoded.penalized_ids)?,
            repetition_penalty: encoded.repetition_penalty,
            penalize_logits: encoded.penalize_logits != 0,
            returns_logits: encoded.returns_logits != 0,
            sampling,
            rng_key: u64::from(encoded.rng_key[0]) | u64::from(encoded.rng_key[1]) << 32,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: SamplingRules<'static> = SamplingRules {
        result_count: 3,
        forced_id: Some(7),
        candidate_ids: &[1, 2, 7],
        banned_ids: &[4],
        penalized_ids: &[5, 6],
        repetition_penalty: 1.5,
        penalize_logits: true,
        returns_logits: false,
        sampling: Some(Sampling { temperature: 2.0, top_k: 40, top_p: 0.5, epsilon: 0.25, temperature_last: false }),
        rng_key: 0xB_0000_000A,
    };

    #[test]
    fn encode_writes_fixed_layout_and_decode_inverts_it() {
        let mut lists = vec![9];
        let row = RULES.encode(&mut lists);
        assert_eq!(row[..11], [1, 3, 4, 1, 5, 2, 3, 40, 7, 0xA, 0xB]);
        assert_eq!(row[11..], [0x3FC0_0000, 0x4000_0000, 0x3F00_0000, 0x3E80_0000, 1, 0, 1, 0]);
        assert_eq!(lists, [9, 1, 2, 7, 4, 5, 6]);
        assert_eq!(SamplingRules::decode(&row, &lists, 8, 3), Ok(RULES));
    }

    #[test]
    fn decode_rejects_out_of_range_values() {
        let mut lists = Vec::new();
        let row = RULES.encode(&mut lists);
        let get_error =
            |lists, vocab_size, max_top_k| SamplingRules::decode(&row, lists, vocab_size, max_top_k).unwrap_err();
        assert_eq!(get_error(&lists, 8, 2), SamplingError::TooManyResults { result_count: 3, max_top_k: 2 });
        assert_eq!(get_error(&lists, 7, 3), SamplingError::ForcedIdOutOfRange { forced_id: 7, vocab_size: 7 });
        assert_eq!(get_error(&lists[..5], 8, 3), SamplingError::InvalidTokenList { vocab_size: 8 });
    }
}
