# conda env create -f environment.yml && conda activate perflab && perflab lab
name: perflab
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11
  - altair>=6
  - anywidget>=0.9
  - click>=8.2
  - cloudpickle>=3
  - ipykernel>=6.29
  - ipywidgets>=8.1
  - jupyterlab>=4.4
  - nbconvert-core>=7.16
  - numba>=0.68,<0.69
  - numpy>=2
  - pandas>=2.2
  - papermill>=2.6
  - platformdirs>=4
  - psutil>=6
  - pydantic>=2.11
  - pygments>=2.18
  - scipy>=1.13
  - threadpoolctl>=3.5
  - tqdm>=4.66
  - vl-convert-python>=1.8
  - pip
  - pip:
      - .
