//! Tests of attributes and the registry, with a user-defined op.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use tolka_graph::attribute::{Attribute, AttributeError, Attributes, from_attributes, to_attributes};
use tolka_graph::ops::{Binary, MatMul};
use tolka_graph::{DType, Dim, Graph, Inferred, Layout, Op, Operands, Registry, RegistryError, Type, text};

#[derive(Debug, Serialize, Deserialize)]
enum Model {
    Small,
    Large,
    Scaled(f32),
    Pair(u8, bool),
    Shaped { dims: Vec<Dim> },
}

#[derive(Debug, Serialize, Deserialize)]
struct Limits {
    revision: u8,
    offset: i8,
}

#[derive(Debug, Serialize, Deserialize)]
struct Probe<const VERSION: u32 = 2> {
    models: Vec<Model>,
    limits: Limits,
    unsigned: (u16, u32, u64, usize),
    signed: (i16, i32, i64),
    singles: Vec<f32>,
    doubles: Vec<f64>,
    serial: String,
    empty: Vec<i64>,
    absent: Option<bool>,
    tags: BTreeMap<String, char>,
    dtype: DType,
    layout: Layout,
}

impl<const VERSION: u32> Op for Probe<VERSION> {
    const NAME: &str = "lab.probe";
    const VERSION: u32 = VERSION;

    fn infer(&self, _: Operands<'_>) -> Inferred {
        Ok(vec![Type { dtype: self.dtype, dims: Vec::new() }])
    }
}

/// A signaling NaN, which a conversion through f64 would turn into a quiet NaN.
const NAN: u32 = 0xff80_0001;

fn create_probe() -> Probe {
    let shaped = Model::Shaped { dims: vec![3.into(), Dim::symbolic("n"), Dim::ragged("t")] };
    Probe {
        models: vec![Model::Small, Model::Large, Model::Scaled(0.5), Model::Pair(1, true), shaped],
        limits: Limits { revision: 200, offset: -128 },
        unsigned: (u16::MAX, u32::MAX, u64::MAX, 0),
        signed: (i16::MIN, i32::MAX, i64::MIN),
        // The shortest decimal form, 7.038531e-26, rounds to the adjacent f32 if it is parsed as f64 first.
        singles: vec![f32::from_bits(NAN), -0.0, 1e-6, f32::from_bits(0x15ae_43fd), f32::MAX, f32::NEG_INFINITY],
        doubles: vec![f64::NAN, 0.1, 1e300, 5e-324],
        serial: "a \"b\"\n\\ é // c".into(),
        empty: Vec::new(),
        absent: None,
        tags: [("not a word".into(), 'ß')].into(),
        dtype: DType::I64,
        layout: "N[a=16]C".parse().unwrap(),
    }
}

fn create_registry() -> Registry {
    let mut registry = Registry::builtin();
    registry.register::<Probe>().unwrap();
    registry
}

fn build_attributes<const N: usize>(entries: [(&str, Attribute); N]) -> Attributes {
    let mut attributes = Attributes::new();
    entries.into_iter().for_each(|(name, value)| attributes.insert(name, value).unwrap());
    attributes
}

/// Returns the error from deserializing the probe with the attribute `name` replaced by `value`, or removed.
fn get_attribute_error(name: &str, value: Option<Attribute>) -> AttributeError {
    let mut attributes = to_attributes(&create_probe()).unwrap();
    attributes.remove(name);
    value.into_iter().for_each(|value| attributes.insert(name, value).unwrap());
    from_attributes::<Probe>(&attributes).unwrap_err()
}

#[test]
fn custom_op_round_trips_bit_exactly() {
    let saved = to_attributes(&create_probe()).unwrap();
    let limits = build_attributes([("revision", Attribute::Unsigned(200)), ("offset", Attribute::Signed(-128))]);
    assert_eq!(saved.get("limits"), Some(&Attribute::Map(limits)));
    assert_eq!(saved.get("layout"), Some(&"N[a=16]C".into()));

    let rebuilt = create_registry().create("lab.probe", 2, &saved).unwrap();
    assert_eq!(rebuilt.attributes().unwrap(), saved);
    let rebuilt = rebuilt.downcast::<Probe>().unwrap();
    assert_eq!((rebuilt.singles[0].to_bits(), rebuilt.unsigned.2, rebuilt.signed.2), (NAN, u64::MAX, i64::MIN));
}

#[test]
fn every_attribute_type_round_trips_through_text() {
    let mut graph = Graph::new();
    graph.apply(create_probe(), &[]).unwrap();
    let parsed = text::parse(&graph.to_string(), &[], &create_registry()).unwrap();
    assert_eq!(parsed.nodes()[0].application().unwrap().op.attributes(), to_attributes(&create_probe()));
}

#[test]
fn errors_name_the_attribute() {
    use AttributeError::*;
    let limits =
        |revision| Some(Attribute::Map(build_attributes([("revision", revision), ("offset", Attribute::Signed(0))])));
    let list = |item| Some(Attribute::List(vec![item]));

    assert_eq!(get_attribute_error("serial", None), MissingAttribute { name: "serial".into() });
    assert_eq!(get_attribute_error("extra", Some(Attribute::None)), UnknownAttribute { name: "extra".into() });
    for revision in [Attribute::Unsigned(256), Attribute::Signed(-1)] {
        let error = get_attribute_error("limits", limits(revision));
        assert!(matches!(error, OutOfRange { name, .. } if name == "limits.revision"));
    }
    assert!(matches!(get_attribute_error("singles", list(1e300.into())), OutOfRange { name, .. } if name == "singles"));
    assert!(
        matches!(get_attribute_error("limits", limits(1.0.into())), WrongKind { name, .. } if name == "limits.revision")
    );
    assert!(matches!(get_attribute_error("layout", Some("N1".into())), Invalid { name, .. } if name == "layout"));
    assert!(matches!(
        get_attribute_error("signed", Some(Attribute::List(vec![Attribute::Signed(0); 4]))),
        Invalid { .. }
    ));
    assert_eq!(
        get_attribute_error("models", list("small".into())).to_string(),
        "attribute `models` is `small`, which is not one of Small, Large, Scaled, Pair, Shaped"
    );
    let duplicate = build_attributes([("a", Attribute::None)]).insert("a", Attribute::None);
    assert_eq!(duplicate, Err(DuplicateAttribute { name: "a".into() }));
}

#[test]
fn op_can_be_unit_struct_or_enum() {
    assert_eq!(to_attributes(&MatMul), Ok(Attributes::new()));
    assert_eq!(to_attributes(&Binary::Mul), Ok(build_attributes([("kind", "mul".into())])));
    assert_eq!(from_attributes(&build_attributes([("kind", "mul".into())])), Ok(Binary::Mul));
    assert!(matches!(from_attributes(&to_attributes(&Model::Pair(7, true)).unwrap()), Ok(Model::Pair(7, true))));

    let extra = build_attributes([("kind", "mul".into()), ("rate", 0.5.into())]);
    assert_eq!(from_attributes::<Binary>(&extra), Err(AttributeError::UnknownAttribute { name: "rate".into() }));
    assert_eq!(from_attributes::<MatMul>(&extra), Err(AttributeError::UnknownAttribute { name: "kind".into() }));
}

#[test]
fn to_attributes_rejects_values_that_cannot_round_trip() {
    assert!(to_attributes(&7).is_err());
    assert!(to_attributes(&BTreeMap::from([(1, 2)])).is_err());
    assert!(to_attributes(&BTreeMap::from([("a", Some(None::<u8>))])).is_err());
}

#[test]
fn registries_match_name_and_version_exactly() {
    let mut registry = create_registry();
    assert_eq!(registry.register::<Probe>(), Err(RegistryError::DuplicateOp { name: "lab.probe", version: 2 }));
    registry.register::<Probe<5>>().unwrap();
    let unknown = registry.create("lab.probe", 3, &Attributes::new()).unwrap_err();
    assert_eq!(unknown, RegistryError::UnknownOp { name: "lab.probe".into(), version: 3, known: vec![2, 5] });
    assert!(registry.contains("matmul", 1) && !Registry::new().contains("matmul", 1));
    assert!(!Registry::builtin().contains("lab.probe", 2));
}
