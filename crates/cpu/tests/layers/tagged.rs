//! The builder of an LSTM from tagged tensors.

use tolka_graph::ops::InvalidParameter::*;
use tolka_graph::ops::{InvalidParameter, Lstm, LstmTag, TaggedError, TaggedLstmBuilder, TaggedTensor};
use tolka_graph::{DType, Tensor, Type};

/// Seven inputs, three outputs and ten parameters, none of which is zero.
#[derive(Clone)]
struct Model {
    tensors: Vec<TaggedTensor>,
    inputs: Vec<u32>,
    outputs: Vec<u32>,
    parameters: Vec<u32>,
}

fn build_f32_tensor(shape: &[usize]) -> TaggedTensor {
    TaggedTensor::data(Type::new(DType::F32, shape.iter().copied()))
}

impl Model {
    fn new() -> Self {
        let inputs: [&[usize]; 7] =
            [&[5, 1, 4], &[6, 28, 4], &[6, 28, 2], &[6, 56], &[6, 1, 2], &[6, 1, 7], &[6, 2, 7]];
        let outputs: [&[usize]; 3] = [&[5, 1, 4], &[6, 1, 2], &[6, 1, 7]];
        let values = [1.0_f32, 1.0, 4.0, 7.0, 3.0, 2.0, 0.125, 0.25, 0.5, 2.0];
        let parameter =
            |(tag, value): (LstmTag, f32)| TaggedTensor::parameter(tag, &Tensor::scalar(value).cast(tag.dtype()));
        let parameters = LstmTag::ALL.into_iter().zip(values).map(parameter);
        Self {
            tensors: inputs.into_iter().chain(outputs).map(build_f32_tensor).chain(parameters).collect(),
            inputs: (0..7).collect(),
            outputs: (7..10).collect(),
            parameters: (10..20).rev().collect(),
        }
    }

    fn build(&self, builder: &mut TaggedLstmBuilder) -> Result<(), TaggedError> {
        builder.build(&self.parameters, &self.inputs, &self.outputs, &self.tensors)
    }

    fn set_parameter(&mut self, tag: LstmTag, value: Tensor) {
        self.tensors[10 + tag as usize - 93] = TaggedTensor::parameter(tag, &value);
    }
}

/// Returns why the model is invalid after `corrupt`. The builder must then still accept the valid model.
fn get_error_cause(corrupt: impl FnOnce(&mut Model)) -> InvalidParameter {
    let (mut model, mut builder) = (Model::new(), TaggedLstmBuilder::default());
    corrupt(&mut model);
    let error = model.build(&mut builder).unwrap_err();
    assert_eq!((error.code(), builder.primitive(), builder.name(), builder.inputs()), (2, None, None, &[][..]));
    Model::new().build(&mut builder).unwrap();
    let TaggedError::InvalidParameter(cause) = error else { panic!("{error}") };
    cause
}

#[test]
fn build_succeeds_once_and_keeps_all_parameters() {
    let (model, mut builder) = (Model::new(), TaggedLstmBuilder::default());
    model.build(&mut builder).unwrap();
    let expected = Lstm {
        bidirectional: true,
        has_bias: true,
        input_size: 4,
        hidden_size: 7,
        num_layers: 3,
        num_directions: 2,
        dropout: 0.125,
        zoneout_cell: 0.25,
        zoneout_hidden: 0.5,
        proj_size: 2,
        training: None,
    };
    assert_eq!((builder.primitive(), builder.name()), (Some(expected), Some("LSTM")));
    assert_eq!((builder.inputs(), builder.outputs()), (&model.inputs[..], &model.outputs[..]));
    for result in [model.build(&mut builder), builder.build(&[], &[], &[], &[])] {
        assert_eq!(result.map_err(|error| (error.code(), error)), Err((4, TaggedError::OperationForbidden)));
    }
    assert_eq!(builder.primitive(), Some(expected));
}

#[test]
fn every_parameter_is_optional() {
    let shapes: [&[usize]; 9] =
        [&[5, 2, 3], &[1, 8, 3], &[1, 8, 2], &[1, 16], &[1, 2, 2], &[1, 2, 2], &[5, 2, 2], &[1, 2, 2], &[1, 2, 2]];
    let mut builder = TaggedLstmBuilder::default();
    builder.build(&[], &[0, 1, 2, 3, 4, 5], &[6, 7, 8], &shapes.map(build_f32_tensor)).unwrap();
    assert_eq!(builder.primitive(), Some(Lstm::default()));
    // As in the runtime's own builder, the bias is ignored unless `has_bias` is given.
    assert!(!builder.primitive().unwrap().has_bias);
}

#[test]
fn errors_are_reported_in_priority_order() {
    let error_cases: [(fn(&mut Model), _); 12] = [
        (|model| model.inputs.truncate(5), InputCount(5)),
        (|model| model.outputs.clear(), OutputCount(0)),
        (|model| model.inputs[2] = 20, IndexOutOfRange { list: "inputs", index: 20, tensors: 20 }),
        (|model| model.outputs[0] = 21, IndexOutOfRange { list: "outputs", index: 21, tensors: 20 }),
        (|model| model.parameters.push(10), ParameterCount(11)),
        (|model| model.parameters[9] = 22, IndexOutOfRange { list: "parameters", index: 22, tensors: 20 }),
        // The first parameter that is given is the last in the table.
        (|model| model.tensors[19].buffer = None, MissingBuffer(LstmTag::ProjSize)),
        (|model| model.tensors[18].tag = 92, ForeignTag(92)),
        (|model| model.parameters[5] = 16, RepeatedTag(LstmTag::Dropout)),
        (
            |model| model.set_parameter(LstmTag::InputSize, Tensor::scalar(-4_i64)),
            OutOfRange { tag: LstmTag::InputSize, value: -4 },
        ),
        (|model| model.inputs[3] = 11, ParameterAsData(11)),
        (|model| model.outputs[1] = 4, OutputReused(4)),
    ];
    for (first, (_, expected)) in error_cases.iter().enumerate() {
        assert_eq!(
            get_error_cause(|model| error_cases[first..].iter().rev().for_each(|(add, _)| add(model))),
            *expected
        );
    }
    assert_eq!(
        get_error_cause(|model| model.tensors.clear()),
        IndexOutOfRange { list: "inputs", index: 0, tensors: 0 }
    );
}

#[test]
fn each_parameter_is_checked_for_tag_type_count_and_buffer() {
    for (index, tag) in (10..).zip(LstmTag::ALL) {
        let error_cases: [(fn(&mut TaggedTensor), _); 5] = [
            (|tensor| tensor.tag = 103, ForeignTag(103)),
            (|tensor| tensor.ty.dtype = DType::I32, WrongType { tag, found: DType::I32 }),
            (|tensor| tensor.ty.dims.push(2.into()), NotScalar(tag)),
            (|tensor| tensor.buffer = None, MissingBuffer(tag)),
            (|tensor| tensor.buffer = Some(vec![0; 3]), MissingBuffer(tag)),
        ];
        for (first, (_, expected)) in error_cases.iter().enumerate() {
            let add_all =
                |model: &mut Model| error_cases[first..].iter().rev().for_each(|it| it.0(&mut model.tensors[index]));
            assert_eq!(get_error_cause(add_all), *expected);
        }
    }
}

#[test]
fn values_must_agree_with_the_operands() {
    let with_parameter = |tag, value: Tensor| get_error_cause(|model| model.set_parameter(tag, value));
    for (cause, expected) in [
        (with_parameter(LstmTag::InputSize, Tensor::scalar(5_i64)), "input_size is 5, but should be 4"),
        (with_parameter(LstmTag::HiddenSize, Tensor::scalar(i64::MAX)), "but should be 7"),
        (with_parameter(LstmTag::NumLayers, Tensor::scalar(6_i64)), "num_layers is 6, but should be 3"),
        (with_parameter(LstmTag::NumDirections, Tensor::scalar(1_i64)), "num_directions is 1, but should be 2"),
        (with_parameter(LstmTag::ZoneoutHidden, Tensor::scalar(-0.5_f32)), "zoneout_hidden is -0.5, not from 0 to 1"),
        (with_parameter(LstmTag::ProjSize, Tensor::scalar(7_i64)), "proj_size must be below the hidden size"),
        (with_parameter(LstmTag::ProjSize, Tensor::scalar(0_i64)), "expected 6 inputs with proj_size 0"),
        (get_error_cause(|model| model.inputs.truncate(6)), "expected 7 inputs with proj_size 2"),
        (
            get_error_cause(|model| model.tensors[2] = build_f32_tensor(&[6, 28, 7])),
            "the recurrent weights must be f32[6, 28, 2]",
        ),
        (get_error_cause(|model| model.tensors[0].ty.dtype = DType::F16), "x must be f32[5, 1, 4]"),
        (get_error_cause(|model| model.tensors[7] = build_f32_tensor(&[5, 2, 1, 2])), "output 0 must be f32[5, 1, 4]"),
    ] {
        assert!(matches!(&cause, Operands(reason) if reason.to_string().contains(expected)), "{cause}");
    }
}
