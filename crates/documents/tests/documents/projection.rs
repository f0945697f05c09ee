//! The positions of markers in a translation, given its attention weights.

use tolka_documents::{Document, Format};
use tolka_text::{Attention, Pipeline, PlaceholderStyle};

use crate::mock::{create_options, create_segmenter, translate};

/// Translates `page` with a model whose output is `pieces`, each of which attends to the source words that it lists.
fn translate_with_attention(page: &str, pieces: &[(&str, &[usize])]) -> String {
    let target: Vec<_> = pieces.iter().map(|(piece, _)| piece.to_string()).collect();
    let document = Document::parse(Format::Html, page, &create_options("de")).unwrap();
    document.render(document.passages().filter_map(|passage| {
        Pipeline::default().translate_passage(&create_segmenter(), passage, |sentence| {
            let masked = sentence.mask_spans(PlaceholderStyle::Numbered, false);
            let source: Vec<_> = masked.model_input().replace('.', " .").split(' ').map(String::from).collect();
            let create_row =
                |(_, words): &(&str, &[usize])| (0..source.len()).map(|i| f32::from(words.contains(&i))).collect();
            let weights: Vec<_> = pieces.iter().map(create_row).collect();
            let attention = Attention { source: &source, target: &target, weights: &weights };
            Some(masked.restore(target.concat().replace('▁', " ").trim(), Some(attention)))
        })
    }))
}

#[test]
fn pairs_split_a_compound_where_the_attention_moves() {
    let pieces: [(_, &[_]); _] =
        [("▁Die", &[0]), ("▁Be", &[3]), ("sucher", &[3]), ("zahl", &[1]), ("▁stieg", &[4]), (".", &[5])];
    let page = "The <b>number</b> of <i>visitors</i> rose.";
    assert_eq!(translate_with_attention(page, &pieces), "Die <i>Besucher</i><b>zahl</b> stieg.");
    let page = "The <b>number of visitors</b> rose.";
    assert_eq!(translate_with_attention(page, &pieces), "Die <b>Besucherzahl</b> stieg.");
}

#[test]
fn single_pair_covers_the_whole_compound() {
    let pieces: [(_, &[_]); _] =
        [("▁Die", &[0]), ("▁Sommer", &[1, 2]), ("ferien", &[2]), ("▁sind", &[3]), ("▁zu", &[4]), ("▁kurz", &[5])];
    let output = translate_with_attention("The <b>hot</b> holidays are too short", &pieces);
    assert_eq!(output, "Die <b>Sommerferien</b> sind zu kurz");
}

#[test]
fn footnote_mark_follows_its_word_or_the_final_punctuation() {
    let pieces: [(_, &[_]); _] = [("▁Er", &[0]), ("▁hat", &[1]), ("▁Brot", &[3]), ("▁gekauft", &[2]), (".", &[4])];
    let output = translate_with_attention("He has bought<sup>1</sup> bread<sup>2</sup>.<sup>3</sup>", &pieces);
    assert_eq!(output, "Er hat Brot<sup>2</sup> gekauft<sup>1</sup>.<sup>3</sup>");
}

#[test]
fn no_pair_is_left_empty() {
    let translate_to = |output: &str, page| translate(&create_segmenter(), Format::Html, page, |_| output.into());
    assert_eq!(translate_to("Apfelbaum", "<b>apple</b> <i>tree</i>"), "<b>Apfel</b><i>baum</i>");
    let output = translate_to("Ja", "<b>yes</b> <i>we</i> <u><s>can</s></u>");
    assert!(output.starts_with("<b>J</b>") && !output.contains("></s>") && !output.contains("<i></i>"), "{output}");
}
