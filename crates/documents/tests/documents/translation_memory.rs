//! Reading translation memories.

use tolka_documents::read_translation_memory;
use tolka_text::{CodeKind, MemoryVariant};

/// Formats `variant` as its language and its text, with each code as its kind, its id and its content in brackets.
fn format_variant(variant: &MemoryVariant) -> String {
    let mut text = variant.text.clone();
    for code in variant.codes.iter().rev() {
        let symbol = match code.kind {
            CodeKind::Open => '+',
            CodeKind::Close => '-',
            CodeKind::Standalone => '=',
        };
        text.insert_str(code.offset, &format!("[{symbol}{} {}]", code.id, code.content));
    }
    format!("{}: {text}", variant.language.as_ref().map_or("?".into(), ToString::to_string))
}

fn read_units(file_name: &str, bytes: &[u8]) -> Vec<String> {
    let units = read_translation_memory(file_name, bytes, None).unwrap();
    units.iter().map(|unit| Vec::from_iter(unit.variants.iter().map(format_variant)).join(" | ")).collect()
}

#[test]
fn tmx_is_read_in_each_encoding_with_its_source_first() {
    let create_file = |encoding| {
        format!(
            r#"<?xml version="1.0" encoding="{encoding}"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">
            <tmx><header srclang="EN-US"/><body>
            <tu><note>a</note><tuv xml:lang="de_DE"><seg>Tür</seg></tuv><tuv lang="en-us"><seg>Door</seg></tuv>
                <tuv xml:lang="fra"><prop>b</prop><seg>Porte</seg></tuv></tu>
            <tu srclang="de"><tuv lang="en"><seg>Yes</seg></tuv><tuv lang="de"><seg>Ja</seg></tuv></tu>
            <tu><tuv lang="en"><seg>Empty</seg></tuv><tuv lang="de"><seg/></tuv></tu>
            </body></tmx>"#
        )
    };
    let utf16 = ("\u{FEFF}".to_owned() + &create_file("UTF-16")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 = create_file("ISO-8859-1").chars().map(|c| c as u8).collect();
    for bytes in [create_file("UTF-8").into_bytes(), utf16, latin1] {
        assert_eq!(read_units("", &bytes), ["en-US: Door | de-DE: Tür | fr: Porte", "de: Ja | en: Yes"]);
    }
}

#[test]
fn tmx_codes_keep_their_ids_and_content() {
    let text = r#"<tmx><body><tu>
        <tuv lang="en"><seg><bpt i="1" x="7">&lt;b></bpt>Hi<ept i="1">&lt;/b></ept> <ph x="2">%s</ph></seg></tuv>
        <tuv lang="de"><seg><ph x="2"/><hi x="7">Hallo</hi><ph type="lb"/>Welt<it pos="end">}</it></seg></tuv>
        </tu></body></tmx>"#;
    let expected = "en: [+7 <b>]Hi[-7 </b>] [=2 %s] | de: [=2 ][+7 ]Hallo[-7 ][= ]\nWelt[= }]";
    assert_eq!(read_units("a.tmx", text.as_bytes()), [expected]);
}

#[test]
fn xliff_gives_only_finished_translations() {
    let version_1 = r#"<xliff version="1.2"><file source-language="en" target-language="de"><body>
        <trans-unit><source>Hi <x id="1" equiv-text="{n}"/></source><target><x id="1"/> hallo</target></trans-unit>
        <trans-unit><source>New</source><target state="new">New</target></trans-unit>
        <trans-unit><source>Check</source><target state="needs-review-translation">Scheck</target></trans-unit>
        <trans-unit><source>Missing</source></trans-unit>
        <trans-unit><source>A. B.</source>
            <seg-source><mrk mtype="seg" mid="1">A.</mrk> <mrk mtype="seg" mid="2">B.</mrk></seg-source>
            <target state="final"><mrk mtype="seg" mid="1"/> <mrk mtype="seg" mid="2">Be.</mrk></target></trans-unit>
        </body></file></xliff>"#;
    assert_eq!(read_units("a.xml", version_1.as_bytes()), ["en: Hi [=1 {n}] | de: [=1 ] hallo", "en: B. | de: Be."]);
    let version_2 = r#"<xliff version="2.0" srcLang="en" trgLang="pt-BR"><file><unit>
        <segment state="reviewed"><source><pc id="1">Yes</pc></source><target><pc id="1">Sim</pc></target></segment>
        <segment state="initial"><source>No</source><target>Nem</target></segment></unit></file></xliff>"#;
    assert_eq!(read_units("a.xlf", version_2.as_bytes()), ["en: [+1 ]Yes[-1 ] | pt-BR: [+1 ]Sim[-1 ]"]);
}

#[test]
fn catalog_gives_only_finished_translations() {
    let text = "msgid \"\"\nmsgstr \"Language: de\\n\"\n\nmsgid \"Door\"\nmsgstr \"Tür\"\n\n\
                #, fuzzy\nmsgid \"Check\"\nmsgstr \"Scheck\"\n\nmsgid \"New\"\nmsgstr \"\"\n";
    for file_name in ["de.po", "memory", "memory.tmx"] {
        assert_eq!(read_units(file_name, text.as_bytes()), ["?: Door | de: Tür"]);
    }
}

#[test]
fn other_file_is_rejected_with_its_cause() {
    let cases: [(&[u8], _); 5] = [
        (b"door\tTuer\n", "it is neither XML nor a catalog; a translation memory is TMX, XLIFF or gettext"),
        (b"\xDE\x12\x04\x95", "it is a compiled gettext catalog"),
        (b"<map/>", "line 1: the root element is map, but expected tmx or xliff"),
        (b"<tmx>\n<body>", "line 2: invalid XML"),
        (b"<tmx>\n\xFC</tmx>", "line 2: "),
    ];
    for (bytes, expected) in cases {
        let error = read_translation_memory("a.tmx", bytes, None).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
}
