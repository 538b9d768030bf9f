from sklearn.datasets import load_breast_cancer

cancer = load_breast_cancer(as_frame=True)
cancer.data.assign(diagnosis=cancer.target_names[cancer.target]).to_csv("cancer.csv", index=False)
