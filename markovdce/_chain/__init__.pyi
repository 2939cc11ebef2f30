from .chain import MarkovChain as MarkovChain
from .communicating_classes import Classes as Classes
from .distribution import Distribution as Distribution
