from descriptor_cases import DescriptorCases


class TestCudnn(DescriptorCases):
    name, library = "cudnn", "cuDNN"
