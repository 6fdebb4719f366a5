from descriptor_cases import DescriptorCases


class TestMiopen(DescriptorCases):
    name, library = "miopen", "MIOpen"
