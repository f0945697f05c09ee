//! Tracks Word's complex fields, which are delimited by `w:fldChar` elements and can span paragraphs.

use std::collections::HashSet;

use crate::formats::xml::Node;

/// Only the start of an instruction is needed to identify the field.
const MAX_INSTRUCTION_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum FieldType {
    Hyperlink,
    TableOfContents,
    /// Word computes its result, so that is not translated.
    Computed,
}

impl FieldType {
    pub fn from_instruction(instruction: &str) -> Self {
        match instruction.trim_start().split(|c: char| !c.is_ascii_alphabetic()).next() {
            Some(name) if name.eq_ignore_ascii_case("HYPERLINK") => Self::Hyperlink,
            Some(name) if name.eq_ignore_ascii_case("TOC") => Self::TableOfContents,
            _ => Self::Computed,
        }
    }
}

pub(super) struct OpenField {
    /// The source offset of its `begin` character.
    offset: usize,
    instruction: String,
    /// The offset of the outermost field, this one included, that excludes the current content from translation.
    protecting_offset: Option<usize>,
    is_in_toc: bool,
}

pub(super) struct Fields {
    open_fields: Vec<OpenField>,
    /// The offsets of the fields that never end. They are ignored, so that the text after them is translated.
    unterminated_offsets: HashSet<usize>,
}

impl Fields {
    pub fn new(root: Node<'_>) -> Self {
        let mut open_offsets = Vec::new();
        for character in root.descendants().filter(|node| node.name() == "fldChar") {
            match character.get_attribute("fldCharType").as_deref() {
                Some("begin") => open_offsets.push(character.range().start),
                Some("end") => drop(open_offsets.pop()),
                _ => {}
            }
        }
        Self { open_fields: Vec::new(), unterminated_offsets: open_offsets.into_iter().collect() }
    }

    /// Starts a text box or a note, which the enclosing fields do not affect, and returns those.
    pub fn enter_story(&mut self) -> Vec<OpenField> {
        std::mem::take(&mut self.open_fields)
    }

    pub fn leave_story(&mut self, outer_fields: Vec<OpenField>) {
        self.open_fields = outer_fields;
    }

    /// The offset of the outermost field whose instruction or computed result contains the current content.
    pub fn get_protecting_offset(&self) -> Option<usize> {
        self.open_fields.last()?.protecting_offset
    }

    pub fn is_in_toc(&self) -> bool {
        self.open_fields.last().is_some_and(|field| field.is_in_toc)
    }

    /// Opens the field whose `begin` character is at `offset`.
    pub fn begin_field(&mut self, offset: usize) {
        if !self.unterminated_offsets.contains(&offset) {
            let (protecting_offset, is_in_toc) = (self.get_protecting_offset().or(Some(offset)), self.is_in_toc());
            self.open_fields.push(OpenField { offset, instruction: String::new(), protecting_offset, is_in_toc });
        }
    }

    pub fn add_instruction(&mut self, text: &str) {
        if let Some(field) = self.open_fields.last_mut()
            && field.instruction.len() < MAX_INSTRUCTION_BYTES
        {
            field.instruction += if field.instruction.is_empty() { text.trim_start() } else { text };
            field.instruction.truncate(field.instruction.floor_char_boundary(MAX_INSTRUCTION_BYTES));
        }
    }

    /// Ends the instruction of the innermost field, and starts its result.
    pub fn separate_field(&mut self) {
        let Some(field) = self.open_fields.last_mut() else { return };
        let field_type = FieldType::from_instruction(&field.instruction);
        field.is_in_toc |= field_type == FieldType::TableOfContents;
        field.protecting_offset.take_if(|offset| *offset == field.offset && field_type != FieldType::Computed);
    }

    /// Closes the innermost field, and returns its offset.
    pub fn end_field(&mut self) -> Option<usize> {
        self.open_fields.pop().map(|field| field.offset)
    }
}
