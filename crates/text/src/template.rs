//! The special tokens that a model expects around its texts.

use serde::{Deserialize, Serialize};

/// How the ids of one or more texts become one sequence, such as `[CLS] A [SEP] B [SEP]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template(pub Vec<TemplateSlot>);

/// One element of a [`Template`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TemplateSlot {
    /// A special token or an input text.
    pub content: SlotContent,
    /// The token type id (segment id) of its tokens.
    pub segment: u32,
}

/// The content of a [`TemplateSlot`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum SlotContent {
    /// A special token's id.
    Token(u32),
    /// The input text with this index.
    Text(usize),
}

impl Template {
    /// Creates the template of one text followed by `eos_id`.
    pub(crate) fn with_eos(eos_id: u32) -> Self {
        Self(
            [SlotContent::Text(0), SlotContent::Token(eos_id)]
                .map(|content| TemplateSlot { content, segment: 0 })
                .into(),
        )
    }

    /// The number of special tokens that the template adds.
    pub fn special_token_count(&self) -> usize {
        self.0.iter().filter(|slot| matches!(slot.content, SlotContent::Token(_))).count()
    }

    /// The ids of the special tokens before the first text.
    pub fn list_leading_ids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map_while(|slot| if let SlotContent::Token(id) = slot.content { Some(id) } else { None })
    }

    /// The ids that [`apply`](Self::apply) gives for one text. It reuses the memory of `ids` where it can.
    pub fn wrap(&self, mut ids: Vec<u32>) -> Vec<u32> {
        let mut text_slots = (0..self.0.len()).filter(|&index| self.0[index].content == SlotContent::Text(0));
        let (Some(index), None) = (text_slots.next(), text_slots.next()) else {
            return self.apply(&[&ids]).map(|(id, _)| id).collect();
        };
        let list_tokens =
            |slots: &[TemplateSlot]| -> Vec<_> { Self(slots.into()).apply(&[]).map(|(id, _)| id).collect() };
        ids.splice(..0, list_tokens(&self.0[..index]));
        ids.extend(list_tokens(&self.0[index..]));
        ids
    }

    /// The inverse of [`apply`](Self::apply) for one text: its ids, if `sequence` has the special tokens around them.
    pub fn strip<'a>(&self, sequence: &'a [u32]) -> Option<&'a [u32]> {
        let start = self.0.iter().position(|slot| slot.content == SlotContent::Text(0))?;
        let text = sequence.get(start..start + sequence.len().checked_sub(self.special_token_count())?)?;
        self.apply(&[text]).map(|(id, _)| id).eq(sequence.iter().copied()).then_some(text)
    }

    /// Yields each id of the sequence with its token type id. A text that is missing from `texts` is treated as empty.
    pub fn apply<'a>(&'a self, texts: &'a [&'a [u32]]) -> impl Iterator<Item = (u32, u32)> {
        self.0.iter().flat_map(move |slot| {
            let ids = match &slot.content {
                SlotContent::Token(id) => std::slice::from_ref(id),
                SlotContent::Text(text) => texts.get(*text).copied().unwrap_or_default(),
            };
            ids.iter().map(|&id| (id, slot.segment))
        })
    }
}
