//! Reads a glossary from a file of tab-, comma- or semicolon-separated values.

use std::collections::BTreeMap;

use unicode_normalization_alignments::UnicodeNormalization;

use crate::DocumentError;

const SOURCE_LABELS: &str = "source src original term terms word from quelle ausgangstext ausgangssprache begriff terme \
    origen fuente término origine origem bron источник термин 原文 源";
const TARGET_LABELS: &str = "target tgt trg translation translated translations to ziel zieltext zielsprache übersetzung \
    cible traduction destino traducción traduzione tradução doel vertaling перевод 译文 訳語 訳文";
/// Words that may accompany a label or a language in a header.
const FILLER_WORDS: &str = "term terms text language lang word phrase string simplified traditional";
/// The code and the names of each language that a header may name.
const LANGUAGES: &str = "ar arabic العربية,bg bulgarian български,bn bengali,ca catalan català,cs czech čeština,\
    cy welsh cymraeg,da danish dansk,de deu ger german deutsch allemand alemán tedesco alemão duits немецкий,\
    el greek ελληνικά,en eng english englisch anglais inglés inglese inglês engels английский 英语 英語,\
    es spa spanish español spanisch espagnol spagnolo,et estonian eesti,fa persian farsi,fi finnish suomi,\
    fr fra french français französisch francés francese,he hebrew עברית,hi hindi हिन्दी,hr croatian hrvatski,\
    hu hungarian magyar,id indonesian,it ita italian italiano italienisch italien,ja jpn japanese 日本語,\
    ko kor korean 한국어,lt lithuanian,lv latvian,ms malay,nb no norwegian norsk,nl nld dutch nederlands,\
    pl pol polish polski,pt por portuguese português,ro ron romanian română,ru rus russian русский,\
    sk slovak slovenčina,sl slovenian,sr serbian,sv swe swedish svenska,sw swahili,ta tamil,th thai ไทย,\
    tr turkish türkçe,uk ukr ukrainian українська,ur urdu,vi vietnamese,zh zho chinese 中文";

/// What a cell of a header row says about its column.
#[derive(Clone, Copy, PartialEq)]
enum ColumnLabel {
    Source,
    Target,
    /// The index of a language in [`LANGUAGES`].
    Language(usize),
}

/// The 1-based line number and the fields of a row that is not empty.
type Row = (usize, Vec<String>);

pub(super) fn parse_terms(text: &str) -> Result<BTreeMap<String, String>, DocumentError> {
    let text: String = text.trim_start_matches('\u{FEFF}').nfc().map(|(character, _)| character).collect();
    let (separator, rows) = split_rows(&text);
    // A title may precede a header.
    let first_row = rows.iter().position(|(_, fields)| fields.len() > 1).unwrap_or(0);
    let header = rows.get(first_row).and_then(|(_, fields)| find_columns(fields));
    let (columns, rows) = header.map_or(([0, 1], &rows[..]), |columns| (columns, &rows[first_row + 1..]));
    let mut terms = BTreeMap::new();
    for (line, fields) in rows {
        let fail = |reason: String| Err(DocumentError { line: *line, reason });
        let [Some(source), Some(target)] = columns.map(|column| fields.get(column).filter(|field| !field.is_empty()))
        else {
            let name = [('\t', "a tab"), (';', "a semicolon")].into_iter().find(|&(other, _)| other == separator);
            let name = name.map_or("a comma", |(_, name)| name);
            return fail(format!("expected a source and a target term, separated by {name}"));
        };
        if terms.insert(source.clone(), target.clone()).is_some_and(|other| other != *target) {
            return fail(format!("{source:?} already has another translation"));
        }
    }
    Ok(terms)
}

/// Selects one separator for the whole of `text`, and returns it with the rows.
fn split_rows(text: &str) -> (char, Vec<Row>) {
    let lines = || text.lines().flat_map(|line| line.trim_end_matches('\r').split('\r')).zip(1..);
    let declared = text.strip_prefix("sep=").and_then(|rest| rest.chars().next()).filter(|c| "\t,;".contains(*c));
    let read_rows = |separator: char| {
        let mut lines = lines().skip(usize::from(declared.is_some()));
        let mut rows = Vec::new();
        while let Some((line, line_number)) = lines.next() {
            let (fields, is_in_quotes) = split_fields(line, separator);
            // A note in a further column may have several lines.
            let is_last_line = |(line, _): (&str, usize)| line.matches('"').count() % 2 == 1;
            let is_unterminated = is_in_quotes && fields.len() > 2 && !lines.any(is_last_line);
            rows.extend((!fields.is_empty()).then(|| (line_number, if is_unterminated { Vec::new() } else { fields })));
        }
        (separator, rows)
    };
    let rank_separator = |(separator, rows): &(char, Vec<Row>)| {
        let split_count = rows.iter().filter(|(_, fields)| fields.len() > 1).count();
        // A term may contain commas and semicolons, but hardly a tab.
        let splits_first_row = rows.first().is_some_and(|(_, fields)| fields.len() > 1);
        let is_tabular = *separator == '\t' && (splits_first_row || 2 * split_count > rows.len());
        let is_regular = rows.windows(2).all(|pair| pair[0].1.len() == pair[1].1.len());
        // In prose, a space follows each of them.
        let is_unspaced = !text.contains(&format!("{separator} "));
        (is_tabular, split_count, is_regular, is_unspaced)
    };
    let candidates = ['\t', ';', ','].into_iter().filter(|&separator| declared.is_none_or(|other| other == separator));
    candidates.map(read_rows).max_by_key(rank_separator).expect("at least one separator is a candidate")
}

/// Returns the trimmed fields of `line` without the empty ones at its end, and whether it ends inside quotes.
fn split_fields(line: &str, separator: char) -> (Vec<String>, bool) {
    let (mut fields, mut is_in_quotes) = (Vec::<String>::new(), false);
    for part in line.split(separator) {
        let toggles_quotes = (is_in_quotes || part.trim_start().starts_with('"')) && part.matches('"').count() % 2 == 1;
        match fields.last_mut().filter(|_| is_in_quotes) {
            Some(field) => field.extend([separator].into_iter().chain(part.chars())),
            None => fields.push(part.into()),
        }
        is_in_quotes ^= toggles_quotes;
    }
    let unquote = |field: &str| Some(field.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\"").trim().into());
    for field in &mut fields {
        *field = unquote(field.trim()).unwrap_or_else(|| field.trim().into());
    }
    while fields.pop_if(|field| field.is_empty()).is_some() {}
    (fields, is_in_quotes)
}

/// Returns the indices of the source and the target column, if `fields` is a header. `source,Quelle` and
/// `English,Englisch` are terms.
fn find_columns(fields: &[String]) -> Option<[usize; 2]> {
    let labels: Vec<_> = fields.iter().map(|field| classify_label(field)).collect();
    let find_label = |expected| labels.iter().position(|&label| label == Some(expected));
    let mut languages = (0..labels.len()).filter(|&index| matches!(labels[index], Some(ColumnLabel::Language(_))));
    let source =
        find_label(ColumnLabel::Source).filter(|&index| index == 0 || find_label(ColumnLabel::Target).is_some());
    let source = source.or_else(|| languages.next())?;
    let target = find_label(ColumnLabel::Target).or_else(|| languages.next())?;
    (labels[source] != labels[target]).then_some([source, target])
}

fn classify_label(field: &str) -> Option<ColumnLabel> {
    let field = field.to_lowercase();
    let words: Vec<_> = field.split([' ', '_', '-', '(', ')', '[', ']', ':']).filter(|word| !word.is_empty()).collect();
    let is_listed = |list: &str, word: &str| list.split_whitespace().any(|other| other == word);
    let classify_word = |word: &&str| match () {
        _ if is_listed(TARGET_LABELS, word) => Some(ColumnLabel::Target),
        _ if is_listed(SOURCE_LABELS, word) => Some(ColumnLabel::Source),
        _ => LANGUAGES.split(',').position(|names| is_listed(names, word)).map(ColumnLabel::Language),
    };
    // A further word of two letters is a region, as in `en-US`.
    let is_qualifier = |word: &&str| word.len() == 2 || is_listed(FILLER_WORDS, word) || classify_word(word).is_some();
    let (first, rest) = words.split_first()?;
    classify_word(first).filter(|_| rest.iter().all(is_qualifier))
}
