//! Detects a unit of measurement or a currency that the model replaced by another of the same dimension.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::LazyLock;

use super::Comparison;
use crate::prose::alignment::split_runs;
use crate::prose::script::{is_unspaced, is_word_character};

#[derive(Clone, Copy, PartialEq)]
enum Dimension {
    Length,
    Area,
    Mass,
    Volume,
    Temperature,
    Speed,
    DataSize,
    Currency,
}

/// The spellings of each unit in lowercase. One that starts with `#` counts only after a number, since it has other
/// meanings. Only a known spelling of another unit is a failure, so a language that is missing causes no false alarm.
#[rustfmt::skip]
const UNITS: &[(Dimension, &str)] = {
    use Dimension::*;
    &[
        (Length, "foot feet #ft fuß fuss pied pieds #pie #pies piede piedi pé pés voet picior picioare stóp #fot \
            фут фута футов 英尺 フィート 피트"),
        (Length, "inch inches zoll pouce pouces pulgada pulgadas pollice pollici polegada polegadas țoli inci #cali \
            дюйм дюйма дюймов 英寸 インチ 인치"),
        (Length, "yard yards #yd #yds yarda yardas iarde jardas iarzi ярд ярда ярдов ヤード"),
        (Length, "mile miles #mi meile meilen #mille milles milla millas miglio miglia milha milhas mijl milă \
            миля мили миль 英里 マイル 마일"),
        (Length, "meter meters metre metres metern #m mètre mètres #metro metros metri metru metrów \
            метр метра метров #м #米 メートル 미터"),
        (Length, "kilometer kilometers kilometre kilometres kilometern km kilomètre kilomètres kilómetro kilómetros \
            chilometro chilometri quilômetros quilómetros kilometri kilometrów километр километра километров км \
            公里 千米 キロメートル 킬로미터"),
        (Length, "centimeter centimeters centimetre centimetres zentimeter zentimetern #cm centimètre centimètres \
            centímetro centímetros centimetri сантиметра сантиметров #см 厘米 センチ"),
        (Length, "millimeter millimeters millimetre millimetres millimetern #mm millimètres milímetros millimetri \
            milimetri миллиметров #мм 毫米"),
        (Area, "acre acres acri #morgen акр акра акров 英亩 エーカー"),
        (Area, "hectare hectares #ha hektar hectárea hectáreas ettari гектара гектаров 公顷 ヘクタール"),
        (Mass, "pound pounds lb lbs pfund #livre #livres libra libras libbre #pond #lire funtów фунт фунта фунтов \
            磅 ポンド 파운드"),
        (Mass, "ounce ounces #oz unze unzen #once onces onza onzas onças uncii унции унций 盎司 オンス"),
        (Mass, "kilogram kilograms kilo kilos kg kilogramm kilogrammes kilogramos #chili quilos kilograme \
            килограмм килограмма килограммов кг 公斤 千克 キログラム"),
        (Mass, "gram grams #g gramm gramme grammes gramos grammi gramas grame грамма граммов #克 グラム"),
        (Mass, "#ton #tons tonne tonnes tonnen #t tonelada toneladas tonnellate #tone тонна тонны тонн 吨"),
        (Volume, "gallon gallons #gal gallone gallonen galón galones galloni galões galoane галлонов 加仑 ガロン"),
        (Volume, "pint pints pinte pintes pintas пинты пинт"),
        (Volume, "liter liters litre litres litern #l litro litros litri литр литра литров #升 リットル"),
        (Volume, "milliliter milliliters millilitre millilitres #ml mililitros #мл 毫升"),
        (Temperature, "fahrenheit #f ℉ фаренгейту 华氏 華氏 화씨"),
        (Temperature, "celsius centigrade #c ℃ centígrados centigradi цельсию 摄氏 摂氏 섭씨"),
        (Speed, "mph mile miles meile meilen milles millas miglia milhas миль 英里 マイル"),
        (Speed, "kph kmh km stundenkilometer stundenkilometern км 公里"),
        (DataSize, "#kb #ko #кб kilobyte kilobytes"),
        (DataSize, "#mb #mo #мб megabyte megabytes"),
        (DataSize, "#gb #go #гб gigabyte gigabytes"),
        (DataSize, "#tb #тб terabyte terabytes"),
        (Currency, "$ dollar dollars usd dólar dólares dollaro dollari dolar dolari dolarów доллар доллара долларов \
            美元 ドル 달러"),
        (Currency, "€ euro euros eur евро 欧元 ユーロ 유로"),
        (Currency, "£ pound pounds gbp sterling pfund #livre #livres libra libras sterline #pond #lire funtów \
            фунт фунта фунтов 英镑 ポンド 파운드"),
        (Currency, "¥ yen jpy yuan cny иен юаней 日元 #円 #元"),
    ]
};

/// For each spelling, the index of each of its units in [`UNITS`], and whether it requires a number.
static SPELLINGS: LazyLock<HashMap<&str, Vec<(usize, bool)>>> = LazyLock::new(|| {
    let mut spellings = HashMap::<_, Vec<_>>::new();
    for (unit, (_, names)) in UNITS.iter().enumerate() {
        for name in names.split_whitespace() {
            spellings.entry(name.trim_start_matches('#')).or_default().push((unit, name.starts_with('#')));
        }
    }
    spellings
});
/// The number of characters of the longest spelling in a script without spaces.
const MAX_UNSPACED_LENGTH: usize = 6;

/// Returns the range of each unit in `text`, with its index in [`UNITS`]. A range may occur with several units.
fn find_occurrences(text: &str) -> Vec<(Range<usize>, usize)> {
    let is_letter = |c: char| is_word_character(c) && !c.is_numeric();
    let (mut occurrences, mut matched_end) = (Vec::new(), 0);
    for word in split_runs(text, |before, _, after| is_letter(before) && is_letter(after)) {
        let rest = &text[word.start..];
        if word.start < matched_end || rest.starts_with(' ') {
            continue;
        }
        let unspaced = rest.char_indices().take_while(|&(_, c)| is_unspaced(c)).take(MAX_UNSPACED_LENGTH);
        let ends = unspaced.map(|(offset, c)| word.start + offset + c.len_utf8()).chain([word.end]);
        let find_units = |end: usize| Some((end, SPELLINGS.get(&*text[word.start..end].to_lowercase())?));
        let Some((end, units)) = ends.filter_map(find_units).max_by_key(|&(end, _)| end) else { continue };
        let before = text[..word.start].trim_end_matches(|c: char| c.is_whitespace() || "-°".contains(c));
        let follows_number = before.ends_with(char::is_numeric);
        let units = units.iter().filter(|&&(_, requires_number)| follows_number || !requires_number);
        occurrences.extend(units.map(|&(unit, _)| (word.start..end, unit)));
        matched_end = end;
    }
    occurrences
}

/// Returns the ranges of the units of measurement and the currencies in `text`.
pub(in crate::prose) fn find_units(text: &str) -> Vec<Range<usize>> {
    let mut ranges: Vec<_> = find_occurrences(text).into_iter().map(|(range, _)| range).collect();
    ranges.dedup();
    ranges
}

pub(super) fn check_units(comparison: &Comparison<'_>) -> Vec<String> {
    let Comparison { source, output, .. } = comparison;
    let source_units = find_occurrences(source);
    if source_units.is_empty() {
        return Vec::new();
    }
    let output_units = find_occurrences(output);
    let has_unit = |units: &[(Range<usize>, usize)], unit: usize| units.iter().any(|&(_, other)| other == unit);
    let describe_change = |(range, unit): &(Range<usize>, usize)| {
        // `m` after an amount of money, as in `$5m`, means million.
        let amount_start = source[..range.start].trim_end_matches(|c: char| c.is_numeric() || ".,".contains(c));
        let is_magnitude = UNITS[*unit].0 != Dimension::Currency && amount_start.ends_with(['$', '€', '£']);
        let (replacement, _) = output_units.iter().find(|&&(_, other)| {
            UNITS[other].0 == UNITS[*unit].0 && !has_unit(&source_units, other) && !is_magnitude
        })?;
        (!has_unit(&output_units, *unit))
            .then(|| format!("the unit {:?} became {:?}", &source[range.clone()], &output[replacement.clone()]))
    };
    let mut messages: Vec<_> = source_units.iter().filter_map(describe_change).collect();
    messages.dedup();
    messages
}
